package admit

import (
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

func TestAJobsTimeForItsFilesIsBooked(t *testing.T) {
	box := admitted(t, facts(), "", "")
	job := admitted(t, facts(), "", `containers: [{command: [`+keys.BoxBinary+`, job, '{"words": ["true"]}']}]`)
	boxTerms, _ := keys.ParseTerms(box.Annotations[keys.TermsKey])
	jobTerms, _ := keys.ParseTerms(job.Annotations[keys.TermsKey])
	longer := *job.Spec.TerminationGracePeriodSeconds - *box.Spec.TerminationGracePeriodSeconds
	if boxTerms.Collect != 0 || jobTerms.Collect != 30 || jobTerms.Teardown != boxTerms.Teardown+30 || longer != 30 {
		t.Errorf("a box has %+v, and a job %+v with %d s more grace", boxTerms, jobTerms, longer)
	}
}
