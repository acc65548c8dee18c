package apitest

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// attempt is one kubectl command. Those that would change something are dry runs.
type attempt struct {
	who         *User
	line, input string
}

func (a attempt) run() Result {
	line := a.line
	if !strings.HasPrefix(line, "auth ") {
		line += " --dry-run=server"
	}
	return a.who.Kubectl(line).Input(a.input).Result()
}

type guard struct {
	refused attempt
	because string
	allowed attempt
}

func TestEveryGuardBesideWhatItAllows(t *testing.T) {
	tm := newTeam(t, 1)
	tm.SharedClaim("personal")
	tm.SharedClaim("open")
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.Shared.PersonalClaim = "personal" })
	user1, user2, admin := tm.User, tm.As("user2"), tm.As("admin", "--as=boss")
	guest := tm.As("admin", "--as=guest", "--as-group="+sandbox.UserGroup)
	tm.As("admin").Kubectl("create rolebinding admins --clusterrole=kubectl-gpu-admin --user=boss").Expect(0)
	tm.As("admin").Kubectl("create serviceaccount strong").Expect(0)
	tm.As("admin").Kubectl("create priorityclass --value=1000 " + tm.gpu).Expect(0)
	tm.take("box --disk default --env TOKEN=secret")
	tm.GPU("share box guest").Expect(0)
	box := tm.Pods("box")[0]
	pod, disk, secret := box.Name, tm.DiskIs("default", func(d Disk) bool { return d.Zone != "" }).ID, box.Spec.Containers[0].Env[0].ValueFrom.SecretKeyRef.Name

	create := func(who *User, yaml string) attempt { return attempt{who, "create -f -", yaml} }
	plain := func(spec string) attempt {
		return create(user2, "apiVersion: v1\nkind: Pod\nmetadata: {name: plain}\nspec: {containers: [{name: a, image: a}], "+spec+"}")
	}
	byHand := func(who *User, annotations map[string]string, spec string) attempt {
		return create(who, tm.manifest("new", annotations, spec))
	}
	withSpec := func(who *User, spec string) attempt { return byHand(who, nil, spec) }
	fine := withSpec(user2, "{}")
	claim := func(name string) string {
		return fmt.Sprintf(`{"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": %q}}]}`, name)
	}
	newDisk := func(who *User, name, spec string) attempt {
		return create(who, fmt.Sprintf("apiVersion: kubectl-gpu.dev/v1alpha1\nkind: Disk\nmetadata: {name: %s, labels: {%s: owner}}\nspec: {name: copy, owner: %s, %s}",
			keys.PrivateName(name, "copy"), keys.UserLabel(name), name, spec))
	}
	guards := map[string]guard{
		"set the owner":        {byHand(user2, map[string]string{keys.Owner: "user1"}, "{}"), "set by the cluster", byHand(user2, map[string]string{keys.Owner: "user2"}, "{}")},
		"set the end":          {byHand(user2, map[string]string{keys.ExpiresAt: "2099-01-01T00:00:00Z"}, "{}"), "not part of a request", fine},
		"create rank 1":        {create(user2, strings.Replace(fine.input, `"labels":{`, `"labels":{"`+keys.Rank+`":"1",`, 1)), "set by the cluster", fine},
		"name a node":          {withSpec(user2, `{"nodeName": "any"}`), "cannot name its node", withSpec(user2, `{"nodeSelector": {"kubernetes.io/arch": "amd64"}}`)},
		"pick an account":      {withSpec(user2, `{"serviceAccountName": "strong"}`), "service account", withSpec(user2, `{"serviceAccountName": "default"}`)},
		"pick a priority":      {withSpec(user2, `{"priorityClassName": "`+tm.gpu+`"}`), "priority", fine},
		"be privileged":        {withSpec(user2, `{"containers": [{"name": "workspace", "securityContext": {"privileged": true}}]}`), "privileged", fine},
		"hold GPUs plainly":    {plain(`initContainers: [{name: b, image: b, resources: {limits: {nvidia.com/gpu: 1}}}]`), "only reservations get GPUs", plain("hostname: a")},
		"see all GPUs":         {plain(`initContainers: [{name: b, image: b, env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]`), "cannot be set", plain("hostname: a")},
		"mount a disk":         {withSpec(user2, claim(disk)), "cannot be mounted by hand", byHand(user1, map[string]string{keys.Disk: "default", keys.IfDiskBusy: "wait"}, "{}")},
		"mount all folders":    {withSpec(user2, claim("personal")), "cannot be mounted by hand", withSpec(user2, claim("open"))},
		"copy a disk in a pod": {plain(`volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {dataSource: {kind: PersistentVolumeClaim, name: ` + disk + `}}}}}]`), "must be new", plain("volumes: [{name: v, emptyDir: {}}]")},
		"clone a disk":         {newDisk(user2, "user2", "source: {disk: "+disk+"}"), "only a disk of your own", newDisk(user1, "user1", "source: {disk: "+disk+"}")},
		"give away a disk":     {attempt{user1, "patch disk " + disk + ` --type=merge -p {"spec":{"owner":"user2"}}`, ""}, "only an admin", attempt{admin, "patch disk " + disk + ` --type=merge -p {"spec":{"owner":"user2"}}`, ""}},
		"delete a claim":       {attempt{user2, "delete pvc " + disk, ""}, "forbidden", attempt{tm.As("admin"), "delete pvc " + disk, ""}},
		"edit the end":         {attempt{user1, "annotate --overwrite pod " + pod + " " + keys.ExpiresAt + "=2099-01-01T00:00:00Z", ""}, "cannot be edited", attempt{user1, "annotate pod " + pod + " note=a", ""}},
		"edit the owner":       {attempt{user1, "annotate --overwrite pod " + pod + " " + keys.Owner + "=user2", ""}, "cannot be edited", attempt{user1, "annotate pod " + pod + " note=a", ""}},
		"strip the label":      {attempt{user1, "label pod " + pod + " " + keys.Reservation + "-", ""}, "cannot be edited", attempt{user1, "label pod " + pod + " note=a", ""}},
		"change the image":     {attempt{user1, "set image pod/" + pod + " workspace=other", ""}, "spec cannot be changed", attempt{user1, "label pod " + pod + " note=a", ""}},
		"cancel as a guest":    {attempt{guest, "delete pod " + pod, ""}, "only its owner", attempt{admin, "delete pod " + pod, ""}},
		"evict":                {attempt{user2, "auth can-i create pods --subresource=eviction", ""}, "no", attempt{admin, "auth can-i create pods --subresource=eviction", ""}},
		"bind":                 {attempt{user2, "auth can-i create pods --subresource=binding", ""}, "no", attempt{tm.As("admin"), "auth can-i create pods --subresource=binding", ""}},
		"mint an account's token": {
			create(user2, "apiVersion: v1\nkind: Secret\nmetadata: {name: token, annotations: {kubernetes.io/service-account.name: strong}}\ntype: kubernetes.io/service-account-token"),
			"service account", attempt{user2, "create secret generic token", ""},
		},
		"relabel a disk":      {attempt{user2, "label disk " + disk + " " + keys.UserLabel("user2") + "=owner", ""}, "only its owner", attempt{user1, "annotate disk " + disk + " note=a", ""}},
		"take the logs' name": {attempt{user1, "create secret generic " + reservation.LogsName("user1"), ""}, "kept for", attempt{user1, "create secret generic mine", ""}},
	}
	ownerOnly := func(name, line, input, because string) {
		guards[name] = guard{attempt{user2, line, input}, because, attempt{user1, line, input}}
	}
	ownerOnly("cancel", "delete pod "+pod, "", "only its owner")
	ownerOnly("extend", "annotate --overwrite pod "+pod+" "+keys.Extend+"=x", "", "only its owner")
	ownerOnly("share", "annotate --overwrite pod "+pod+" "+keys.Guests+"=user2", "", "only its owner")
	ownerOnly("add a key", "annotate --overwrite pod "+pod+" "+keys.SSHKeys+"=x", "", "only its owner")
	ownerOnly("exec", "auth can-i create pods/"+pod+" --subresource=exec", "", "no")
	ownerOnly("forward", "auth can-i create pods/"+pod+" --subresource=portforward", "", "no")
	ownerOnly("read the log", "auth can-i get pods/"+pod+" --subresource=log", "", "no")
	ownerOnly("use a Secret", "create -f -", tm.manifest("new", nil, `{"volumes": [{"name": "v", "secret": {"secretName": "`+secret+`"}}]}`), "belongs to someone else")
	ownerOnly("plant a Secret", "create secret generic "+keys.PrivateName("user1", "next"), "", "belongs to someone else")
	ownerOnly("rename a disk", "patch disk "+disk+` --type=merge -p {"spec":{"name":"mine"}}`, "", "only its owner")
	ownerOnly("delete a disk", "patch disk "+disk+` --type=merge -p {"spec":{"deleted":true}}`, "", "only its owner")
	ownerOnly("snapshot a disk", "patch disk "+disk+` --type=merge -p {"spec":{"request":{"id":"1","action":"Snapshot"}}}`, "", "only its owner")

	for name, guard := range guards {
		if got := guard.refused.run(); got.Status == 0 || !strings.Contains(got.Stdout+got.Stderr, guard.because) {
			t.Errorf("%s was not refused with %q: %+v", name, guard.because, got)
		}
		if got := guard.allowed.run(); got.Status != 0 {
			t.Errorf("%s: the allowed case failed: %+v", name, got)
		}
	}
	guest.Kubectl("auth can-i get pods/" + pod + " --subresource=log").Expect(0)
}

func TestCleanUpIsNeverBlocked(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 3)
	admin := tm.As("admin")
	drained := tm.take("drained -g 8 --env A=b")
	admin.Kubectl("drain --force --delete-emptydir-data " + drained.Nodes[0]).Expect(0)
	tm.Becomes("drained", v1alpha1.Failed, "evicted")
	tm.take("gang -g 16 --disk default")

	var policies networkingv1.NetworkPolicyList
	Check(t, world.Admin.List(t.Context(), &policies, client.InNamespace(tm.Namespace)))
	peers := 0
	for _, policy := range policies.Items {
		for _, rule := range policy.Spec.Ingress {
			if peers++; len(rule.From) != 1 || rule.From[0].PodSelector.MatchLabels[keys.ID] != tm.Show("gang").ID {
				t.Errorf("%s admits %+v", policy.Name, rule)
			}
		}
	}
	if len(policies.Items) != 2 || peers != 1 {
		t.Errorf("got %+v", policies.Items)
	}

	admin.Kubectl("delete namespace --wait=false " + tm.Namespace).Expect(0)
	Eventually(t, func() error {
		err := world.Admin.Get(t.Context(), client.ObjectKey{Name: tm.Namespace}, &corev1.Namespace{})
		return Want(err != nil && client.IgnoreNotFound(err) == nil, "the namespace is still there")
	})
}

func TestAChangingLoginKeepsItsBoxes(t *testing.T) {
	tm := newTeam(t, 1)
	const role = "arn:aws:sts::1:assumed-role/"
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.UserNames = v1alpha1.UserNames{Prefix: role, Suffix: "/[^/]*"} })
	login := func(name string) *User { return tm.As("admin", "--as="+role+name, "--as-group="+sandbox.UserGroup) }
	monday, tuesday := login("user3/monday"), login("user3/tuesday")
	monday.Sees("reserve --dry-run=server -t "+tm.gpu, "owner: user3\n")
	monday.Reserve("box --disk default -t %s", tm.gpu)
	tuesday.GPU("disk list").Expect(0, "default")
	tuesday.GPU("extend --hours 1").Expect(0, "box now ends")
	login("user4/monday").GPU("cancel user3/box").Expect(1, "only its owner, user3")
	tuesday.GPU("cancel box").Expect(0)
}

func TestAMalformedBoxStallsNobody(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	// Only the controller's account can go round the webhook.
	controller := tm.As("admin", "--as=system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller")
	for i, terms := range []string{"", "{", `{"type": "` + tm.gpu + `"}`, `{"type": "` + tm.gpu + `", "count": -8, "members": 0}`, `{"type": "` + tm.gpu + `", "count": 9000000000, "members": 9000000000}`} {
		controller.Kubectl("create --validate=false -f -").Input(tm.manifest(fmt.Sprint("broken", i), map[string]string{keys.TermsKey: terms, keys.ExpiresAt: "never"},
			`{"schedulerName": "kubectl-gpu", "containers": [{"name": "workspace", "image": "a"}]}`)).Expect(0)
	}
	tm.take("sound -g 8")
	tm.GPU("list --owner all").Expect(0, "sound")
}
