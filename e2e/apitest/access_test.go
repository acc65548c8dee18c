package apitest

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

// mayExec checks whether the user can open a shell in a pod.
func (tm *team) mayExec(pod string, want bool) error {
	got := tm.Kubectl("auth can-i create pods/" + pod + " --subresource=exec").Result()
	return Want((got.Status == 0) == want, "exec in %s: %+v", pod, got)
}

func TestAccessEndsWithTheReservationHoweverItIsDeleted(t *testing.T) {
	tm := newTeam(t, 1)
	other, train := tm.as("user2"), tm.manifest("train", nil, "{}")
	tm.Kubectl("create -f -").Input(train).Expect(0)
	Eventually(t, func() error { return tm.mayExec("train", true) })

	// Kubernetes' own accounts are past the guards, so they can still leave the Role behind.
	resume := stop(t, "controller")
	tm.As("admin", "--as=system:serviceaccount:kube-system:generic-garbage-collector").Kubectl("delete pod train --cascade=orphan").Expect(0)
	other.Kubectl("create -f -").Input(train).Expect(1, "access to an earlier pod named train has not been removed")
	resume()
	other.Kubectl("create -f -").Input(train).Expect(0)
	Eventually(t, func() error { return other.mayExec("train", true) })
	Check(t, tm.mayExec("train", false))
	other.Kubectl("replace --force -f -").Input(train).Expect(0)
}

func TestAnAdminPutsGuestsOutAndLetsNobodyIn(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	boss := tm.boss()
	tm.take("box")
	pod := tm.Pods("box")[0].Name
	tm.GPU("share box user2").Expect(0)
	Eventually(t, func() error { return tm.as("user2").mayExec(pod, true) })
	boss.GPU("share user1/box boss").Expect(1, "only its owner can add guests or keys")
	boss.GPU("unshare user1/box user2").Expect(0)
	Eventually(t, func() error { return tm.as("user2").mayExec(pod, false) })
	Check(t, boss.mayExec(pod, false))
	boss.GPU("extend user1/box --hours 1").Expect(0)
	boss.GPU("cancel user1/box").Expect(0)
}

// refuse has the API server refuse what a rule matches in the team's namespace, from when probe fails for that.
func (tm *team) refuse(rule, when string, probe func() *Command) (allow func()) {
	tm.T.Helper()
	policy := fmt.Sprintf(`
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s}, spec: {
  matchConstraints: {resourceRules: [%s]},
  validations: [{expression: "!has(request.namespace) || request.namespace != '%[1]s' || !(%[3]s)", message: not today}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		tm.Namespace, rule, when)
	Check(tm.T, world.Apply(tm.T.Context(), policy))
	Eventually(tm.T, func() error {
		got := probe().Result()
		return Want(strings.Contains(got.Stderr, "not today"), "the policy is not in force: %+v", got)
	})
	return func() {
		_, err := world.Kubectl(context.Background(), policy, "delete", "-f", "-")
		Check(tm.T, err)
	}
}

func TestEndingABoxWaitsOnNoOtherWrite(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	const controller = "system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller"
	allow := tm.refuse(`{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}`, "request.userInfo.username == '"+controller+"'", func() *Command {
		return tm.As("admin", "--as="+controller).Kubectl("create secret generic probe --dry-run=server")
	})
	defer allow()
	for name, duration := range map[string]string{"expires": "5s", "cancelled": "1h"} {
		tm.Kubectl("apply -f -").Input(tm.manifest(name, manual(duration), "{}")).Expect(0)
		tm.Becomes(name, v1alpha1.Starting, "")
		tm.setWorkspace(name, runningNow())
	}
	tm.queue("next -g 8")
	tm.GPU("cancel cancelled").Expect(0)
	tm.Kubectl("delete pod cancelled --dry-run=server").Expect(1, "would begin its grace again")
	tm.Kubectl("delete pod cancelled --dry-run=server --now").Expect(0)
	tm.Becomes("next", v1alpha1.Active, "")
}

func TestNothingIsAdoptedForItsName(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	id := reservation.NewDiskID("user1", reservation.DefaultDisk, nil)
	Check(t, world.Apply(t.Context(), fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, namespace: %s}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: planted, namespace: %[2]s, labels: {%[3]s: %[1]s}}, spec: {source: {persistentVolumeClaimName: none}}}`,
		id, tm.Namespace, keys.DiskID)))
	tm.queue("box --disk default")
	tm.Becomes("box", v1alpha1.Queued, "a claim that kubectl gpu did not make")
	var planted corev1.PersistentVolumeClaim
	Check(t, world.Admin.Get(t.Context(), client.ObjectKey{Namespace: tm.Namespace, Name: id}, &planted))
	if planted.Annotations[keys.Owner] != "" {
		t.Errorf("the claim was adopted: %v", planted.Annotations)
	}
	Check(t, world.Admin.Delete(t.Context(), &planted))
	tm.Becomes("box", v1alpha1.Active, "")
	if disk := tm.DiskIs("default", func(d Disk) bool { return d.Zone != "" }); len(disk.Snapshots) > 0 {
		t.Errorf("a snapshot was adopted: %+v", disk)
	}
}

func TestARoleThatHasABoxsNameIsNotBoundForIt(t *testing.T) {
	tm := newTeam(t, 1)
	resume := stop(t, "controller")
	planted, honest := tm.take("planted"), tm.take("honest")
	admin := tm.As("admin")
	admin.Kubectl("create role --verb=get --resource=secrets " + reservation.AccessName(planted.ID)).Expect(0)
	resume()
	Eventually(t, func() error { return tm.mayExec(tm.Pods(honest.Name)[0].Name, true) })
	tm.GPU("share planted user2").Expect(0)
	tm.GPU("share honest user2").Expect(0)
	Eventually(t, func() error { return tm.as("user2").mayExec(tm.Pods(honest.Name)[0].Name, true) })
	tm.Kubectl("auth can-i get secrets").Expect(1)
}

func TestAReasonCannotDriveATerminal(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("box")
	tm.Kubectl("annotate pod "+tm.Pods("box")[0].Name, keys.EndReason+"=Failed: a\x1b]0;b\a\u009bc").Expect(0)
	tm.Gone("box")
	for _, line := range []string{"logs user1/box", "show user1/box", "debug user1/box", "list --owner all", "show user1/box -o json"} {
		if got := tm.As("user2").GPU(line).Result(); strings.ContainsAny(got.Stdout+got.Stderr, "\x1b\a\u009b") {
			t.Errorf("%s printed %q", line, got.Stdout+got.Stderr)
		}
	}
	tm.Becomes("box", v1alpha1.Failed, "a ]0;b  c")
}

func TestProfilingIsForNamedGroupsAndOpensNothingElse(t *testing.T) {
	tm := newTeam(t, 2)
	admin, member := tm.As("admin"), tm.login("user3", "kernels")
	admin.Kubectl("label --overwrite namespace " + tm.Namespace + " pod-security.kubernetes.io/enforce=privileged").Expect(0)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.ProfilingGroups = []string{"kernels"} })
	member.Sees("reserve --disk none --profiling --dry-run=server -t "+tm.gpu, "SYS_PTRACE")
	member.take("gang --profiling -g 16")
	tm.GPU("reserve --disk none --profiling -t "+tm.gpu).Expect(1, "profilingGroups")

	profiling := map[string]string{keys.Profiling: "true"}
	member.Kubectl("create -f -").Input(tm.manifest("own", profiling, `{"hostPID": true}`)).Expect(1, "spec.hostPID")
	// Not even a Deployment or an admin gets more than the baseline there.
	run := func(spec string) *Command {
		return admin.Kubectl("create --dry-run=server -f -").Input("{apiVersion: v1, kind: Pod, metadata: {name: plain}, spec: {containers: [{name: a, image: a, " + spec + "}]}}")
	}
	run("securityContext: {privileged: true}").Expect(1, "baseline", "privileged")
	run("securityContext: {capabilities: {add: [SYS_ADMIN]}}").Expect(1, "baseline", "SYS_ADMIN")
	run("securityContext: {runAsUser: 0}").Expect(0)
	admin.Kubectl("debug --profile=sysadmin --image=a "+tm.Pods("gang")[0].Name).Expect(1, "baseline")
}

// The rule is read, and nothing is sent to the addresses in it.
func TestBoxesAreKeptFromTheMetadataService(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 0)
	boxes := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: tm.Namespace, Name: "kubectl-gpu-boxes"}}
	allowsWeb := func(spec networkingv1.NetworkPolicySpec, address string) bool {
		holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(netip.MustParseAddr(address)) }
		return !slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress) || slices.ContainsFunc(spec.Egress, func(rule networkingv1.NetworkPolicyEgressRule) bool {
			anyPort := rule.Ports == nil || slices.ContainsFunc(rule.Ports, func(p networkingv1.NetworkPolicyPort) bool { return p.Port.IntValue() != 53 })
			return anyPort && (rule.To == nil || slices.ContainsFunc(rule.To, func(to networkingv1.NetworkPolicyPeer) bool {
				return to.IPBlock != nil && holds(to.IPBlock.CIDR) && !slices.ContainsFunc(to.IPBlock.Except, holds)
			}))
		})
	}
	becomes := func(open bool) {
		t.Helper()
		Eventually(t, func() error {
			err := world.Admin.Get(t.Context(), client.ObjectKeyFromObject(boxes), boxes)
			closed := !slices.ContainsFunc([]string{"169.254.169.254", "fd00:ec2::254", "168.63.129.16"}, func(a string) bool { return allowsWeb(boxes.Spec, a) })
			return Want(err == nil && closed && allowsWeb(boxes.Spec, "192.0.2.1") == open && allowsWeb(boxes.Spec, "2001:db8::1") == open, "got %+v, %v", boxes.Spec, err)
		})
	}
	becomes(true)
	// This is the policy that format version 1 made.
	Update(t, world, boxes, func(p *networkingv1.NetworkPolicy) { p.Spec.PolicyTypes, p.Spec.Egress = p.Spec.PolicyTypes[:1], nil })
	becomes(true)

	builder, err := os.ReadFile("../../manifests/builder/builder.yaml")
	Check(t, err)
	var ofBuilder networkingv1.NetworkPolicy
	for document := range strings.SplitSeq(string(builder), "\n---\n") {
		if strings.Contains(document, "kind: NetworkPolicy") {
			Check(t, yaml.UnmarshalStrict([]byte(document), &ofBuilder))
		}
	}
	if diff := cmp.Diff(boxes.Spec.Egress, ofBuilder.Spec.Egress); diff != "" {
		t.Errorf("builds have another rule than boxes:\n%s", diff)
	}

	// An admin's own rule is never widened by ours.
	example, err := os.ReadFile("../../manifests/examples/gke-workload-identity.yaml")
	Check(t, err)
	Check(t, world.Apply(t.Context(), strings.Replace(string(example), "gpu-boxes", tm.Namespace, 1)))
	becomes(false)
}

func TestWhatTheClusterAddsPassesOnEveryRankAlike(t *testing.T) {
	tm := newTeam(t, 2)
	// It stands in for a cloud's identity webhook, and adds its token without looking for an earlier one.
	identity := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		token := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: "cloud", Path: "token"}}
		volume := corev1.Volume{Name: "cloud", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{token}}}}
		return admission.Patched("", webhook.JSONPatchOp{Operation: "add", Path: "/spec/volumes/-", Value: volume})
	})})
	defer identity.Close()
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: identity.Certificate().Raw}))
	Check(t, world.Apply(t.Context(), fmt.Sprintf(`
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: a-cloud}, webhooks: [{
  name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q, caBundle: %q},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}, rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: usual, namespace: %[3]s}, spec: {limits: [{type: Container, default: {cpu: 500m, memory: 1Gi}}]}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: %[3]s}, imagePullSecrets: [{name: registry}]}`, identity.URL, authority, tm.Namespace)))
	defer tm.As("admin").Kubectl("delete mutatingwebhookconfiguration a-cloud").Expect(0)
	tm.Sees("reserve --disk none --dry-run=server -t "+tm.gpu, "audience: cloud", "name: registry")

	if said := tm.GPU("reserve gang --disk none -g 16 --no-connect -t " + tm.gpu).Expect(0).Stderr; strings.Contains(said, "Warning") {
		t.Error(said)
	}
	pods := tm.Pods("gang")
	lead, member := pods[0].Spec, pods[1].Spec
	member.Hostname, member.NodeName = lead.Hostname, lead.NodeName
	if diff := cmp.Diff(lead, member); diff != "" || lead.Volumes[len(lead.Volumes)-1].Name != "cloud" || pods[0].Annotations["kubernetes.io/limit-ranger"] != "" {
		t.Errorf("%v\n%s", pods[0].Annotations, diff)
	}
}
