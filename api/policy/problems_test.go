package policy

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func TestProblems(t *testing.T) {
	var types []v1alpha1.GPUType
	for name, class := range map[string]v1alpha1.Class{"h100": v1alpha1.ClassGPU, "b200-mig-1g.23gb": v1alpha1.ClassSlice, "cpu-x86": v1alpha1.ClassCPU} {
		types = append(types, v1alpha1.GPUType{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.GPUTypeSpec{Class: class}})
	}
	for text, want := range map[string]string{
		"{}":                     "",
		"maxTotalDuration: 4h":   "",
		"maxDuration: 2h":        "",
		"disks: {size: 20Ti}":    "",
		"minDuration: 30h":       "minDuration is 30h, which is more than maxDuration, 24h",
		"maxDuration: 72h":       "more than maxTotalDuration, 48h",
		"defaultDuration: 30h":   "more than maxDuration",
		"maxAhead: 24h":          "more than maxAhead",
		"disks: {size: 1Mi}":     "a disk is from 1Gi",
		"scratch: 0":             "scratch is 0",
		"grow: {h10: 1}":         `grow names "h10", which is not a type`,
		"grow: {h100: -1}":       "cannot be negative",
		"userNames: {suffix: a}": "without a prefix",

		"quotas: [{name: a, gpus: {H100: 1, b200: 2, '*': 3}, maxDuration: {b200-mig-1g.23gb: 72h, cpu-x86: 1h}}]": "",
		"{aws: {region: a, instanceTypes: [p5en.48xlarge]}, quotas: [{name: a, gpus: {h200: 1}}]}":                 "",
		"quotas: [{name: a}, {name: b, together: true, groups: [g], gpus: {h100: 1}}]":                             "",

		"quotas: [{name: a, gpus: {h10: 1}}]":                                         `"h10", which is not a type`,
		"quotas: [{name: a, gpus: {b200-mig-1g.23gb: 1}}]":                            "limit b200",
		"quotas: [{name: a, gpus: {cpu-x86: 1}}]":                                     "has no GPUs",
		"quotas: [{name: a, gpus: {h100: 1, H100: 2}}]":                               "names h100 twice",
		"quotas: [{name: a}, {name: b, users: [ann]}]":                                "quota b: it can never apply",
		"quotas: [{name: a, maxDuration: {h100: 9h}, maxTotalDuration: {H100: 8h}}]":  "more than its maxTotalDuration",
		"shared: {personalClaim: a, datasetClaims: [a]}":                              "everyone's personal folder",
		"shared: {datasetClaims: [kubectl-gpu-1]}":                                    "users' own disks",
		"shared: {git: {repositories: {a: 'https://example.com/a'}}}":                 "needs shared.git.claim",
		"shared: {git: {claim: c, repositories: {a: 'https://token@example.com/a'}}}": "credential",
	} {
		var spec v1alpha1.GPUPolicySpec
		if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(Problems(spec, types), "\n"); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
	early := v1alpha1.GPUPolicySpec{Quotas: []v1alpha1.Quota{{Name: "a", GPUs: map[string]int32{"h100": 1}}}}
	if got := Problems(early, nil); got != nil {
		t.Errorf("before the cluster has GPUs: %q", got)
	}
}
