package apitest

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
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
	user1, user2, admin, root, guest := tm.User, tm.As("user2"), tm.boss().User, tm.As("admin"), tm.login("guest").User
	root.Kubectl(`patch serviceaccount default -p {"imagePullSecrets":[{"name":"registry"}]}`).Expect(0)
	tm.As("admin").Kubectl("create serviceaccount strong").Expect(0)
	tm.As("admin").Kubectl("create priorityclass --value=1000 " + tm.gpu).Expect(0)
	tm.take("box --disk default --env TOKEN=secret")
	tm.GPU("share box guest").Expect(0)
	box := tm.Pods("box")[0]
	pod, disk, secret := box.Name, tm.DiskIs("default", func(d Disk) bool { return d.Zone != "" }).ID, box.Spec.Containers[0].Env[0].ValueFrom.SecretKeyRef.Name

	create := func(who *User, yaml string) attempt { return attempt{who, "create -f -", yaml} }
	plainBy := func(who *User, spec string) attempt {
		return create(who, "apiVersion: v1\nkind: Pod\nmetadata: {name: kubectl}\nspec: {containers: [{name: a, image: a}], "+spec+"}")
	}
	plain := func(spec string) attempt { return plainBy(root, spec) }
	ephemeral := func(name string) string {
		return `volumes: [{name: ` + name + `, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}]`
	}
	annotate := func(who *User, key, value string) attempt {
		patch := reservation.Annotate(key, value)
		return attempt{who, "patch pod " + pod + " --type=merge --patch-file=/dev/stdin", string(patch.For(&box))}
	}
	patch := func(who *User, json string) attempt {
		return attempt{who, "patch pod " + pod + " --type=merge -p " + json, ""}
	}
	remove := func(who *User, flags string) attempt { return attempt{who, "delete pod " + pod + " " + flags, ""} }
	note := annotate(user1, "note", "a")
	lines := func(count int) string { return strings.TrimSpace(strings.Repeat("a\n", count)) }
	byHand := func(who *User, annotations map[string]string, spec string) attempt {
		return create(who, tm.manifest("new", annotations, spec))
	}
	withSpec := func(who *User, spec string) attempt { return byHand(who, nil, spec) }
	fine := withSpec(user2, "{}")
	withMetadata := func(json string) attempt {
		return create(user2, strings.Replace(fine.input, `"labels":{`, json+`,"labels":{`, 1))
	}
	helper := func(resources string) attempt {
		return withSpec(user2, `{"initContainers": [{"name": "h", "image": "a", "restartPolicy": "Always", "resources": `+resources+`}]}`)
	}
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
		"name a node":          {withSpec(user2, `{"nodeName": "any"}`), "spec.nodeName", withSpec(user2, `{"nodeSelector": {"kubernetes.io/arch": "amd64"}}`)},
		"pick an account":      {withSpec(user2, `{"serviceAccountName": "strong"}`), "spec.serviceAccountName", withSpec(user2, `{"serviceAccountName": "default"}`)},
		"pick a priority":      {withSpec(user2, `{"priorityClassName": "`+tm.gpu+`"}`), "spec.priorityClassName", fine},
		"be privileged":        {withSpec(user2, `{"containers": [{"name": "workspace", "securityContext": {"privileged": true}}]}`), "spec.containers[0].securityContext", fine},
		"hold GPUs plainly":    {plain(`initContainers: [{name: b, image: b, resources: {limits: {nvidia.com/gpu: 1}}}]`), "only reservations get GPUs", plain("hostname: a")},
		"see all GPUs":         {plain(`initContainers: [{name: b, image: b, env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]`), "cannot be set", plain("hostname: a")},
		"mount a disk":         {withSpec(user2, claim(disk)), "cannot be mounted by hand", byHand(user1, map[string]string{keys.Disk: "default", keys.IfDiskBusy: "wait"}, "{}")},
		"mount all folders":    {withSpec(user2, claim("personal")), "cannot be mounted by hand", withSpec(user2, claim("open"))},
		"copy a disk in a pod": {plain(`volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {dataSource: {kind: PersistentVolumeClaim, name: ` + disk + `}}}}}]`), "must be new", plain("volumes: [{name: v, emptyDir: {}}]")},
		"clone a disk":         {newDisk(user2, "user2", "source: {disk: "+disk+"}"), "only a disk of your own", newDisk(user1, "user1", "source: {disk: "+disk+"}")},
		"give away a disk":     {attempt{user1, "patch disk " + disk + ` --type=merge -p {"spec":{"owner":"user2"}}`, ""}, "only an admin", attempt{admin, "patch disk " + disk + ` --type=merge -p {"spec":{"owner":"user2"}}`, ""}},
		"delete a claim":       {attempt{user2, "delete pvc " + disk, ""}, "forbidden", attempt{tm.As("admin"), "delete pvc " + disk, ""}},
		"edit the end":         {attempt{user1, "annotate --overwrite pod " + pod + " " + keys.ExpiresAt + "=2099-01-01T00:00:00Z", ""}, "cannot be edited", note},
		"edit the owner":       {attempt{user1, "annotate --overwrite pod " + pod + " " + keys.Owner + "=user2", ""}, "cannot be edited", note},
		"strip the label":      {attempt{user1, "label pod " + pod + " " + keys.Reservation + "-", ""}, "cannot be edited", note},
		"change the image":     {attempt{user1, "set image pod/" + pod + " workspace=other", ""}, "spec cannot be changed", note},
		"cancel as a guest":    {attempt{guest, "delete pod " + pod, ""}, "only its owner", attempt{admin, "delete pod " + pod, ""}},
		"evict":                {attempt{user2, "auth can-i create pods --subresource=eviction", ""}, "no", attempt{admin, "auth can-i create pods --subresource=eviction", ""}},
		"bind":                 {attempt{user2, "auth can-i create pods --subresource=binding", ""}, "no", attempt{tm.As("admin"), "auth can-i create pods --subresource=binding", ""}},
		"mint an account's token": {
			create(user2, "apiVersion: v1\nkind: Secret\nmetadata: {name: token, annotations: {kubernetes.io/service-account.name: strong}}\ntype: kubernetes.io/service-account-token"),
			"users create only reservations", attempt{root, "create secret generic token", ""},
		},
		"relabel a disk":      {attempt{user2, "label disk " + disk + " " + keys.UserLabel("user2") + "=owner", ""}, "only its owner", attempt{user1, "annotate disk " + disk + " note=a", ""}},
		"take the logs' name": {attempt{root, "create secret generic " + reservation.LogsName("user1"), ""}, "belongs to someone else", attempt{root, "create secret generic logs", ""}},
		"make a spare Secret": {attempt{user1, "create secret generic " + reservation.InputSecret("user1", pod, 0), ""}, "users create only reservations", fine},
		"plant a Secret":      {attempt{user2, "create secret generic " + secret, ""}, "belongs to someone else", fine},

		"make a plain pod":        {plainBy(user2, "hostname: a"), "users create only reservations", plain("hostname: a")},
		"spell a disk's claim":    {plain(ephemeral(strings.TrimPrefix(disk, "kubectl-"))), "as only a disk's can", plain(ephemeral("scratch"))},
		"hold a DRA GPU plainly":  {plain(`initContainers: [{name: b, image: b, resources: {limits: {deviceclass.resource.kubernetes.io/gpu.nvidia.com: 1}}}]`), "only reservations get GPUs", plain("hostname: a")},
		"tolerate every taint":    {withSpec(user2, `{"tolerations": [{"operator": "Exists"}]}`), "spec.tolerations", withSpec(user2, `{"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}`)},
		"take a node's memory":    {helper(`{"requests": {"memory": "1800Gi"}}`), "half of the box's share", helper(`{"requests": {"memory": "18Gi"}}`)},
		"ask for 8Ei":             {helper(`{"limits": {"memory": "8Ei"}}`), "half of the box's share", helper("{}")},
		"take another device":     {helper(`{"limits": {"amd.com/cpx_nps4": "1"}}`), "amd.com/cpx_nps4", helper(`{"limits": {"cpu": "1"}}`)},
		"take a DRA device":       {helper(`{"limits": {"deviceclass.resource.kubernetes.io/gpu.nvidia.com": "1"}}`), "deviceclass", helper("{}")},
		"bring a finalizer":       {withMetadata(`"finalizers":["example.com/a"]`), "metadata.finalizers", fine},
		"bring an owner":          {withMetadata(`"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"a","uid":"a"}]`), "metadata.ownerReferences", fine},
		"ask the runtime":         {byHand(user2, map[string]string{"cdi.k8s.io/a": "nvidia.com/gpu=all"}, "{}"), "cdi.k8s.io/a", byHand(user2, map[string]string{"note": "a"}, "{}")},
		"take a rank's name":      {create(user2, strings.Replace(fine.input, `"name":"new"`, `"name":"train-1-0123abcd"`, 1)), "kept for", fine},
		"publish a password":      {byHand(user2, map[string]string{keys.Repo: "https://u:se/cret@h/r"}, "{}"), "cannot hold credentials", byHand(user2, map[string]string{keys.Repo: "git@h:r"}, "{}")},
		"read the registry login": {withSpec(user2, `{"volumes": [{"name": "v", "secret": {"secretName": "registry"}}]}`), "login to a registry", withSpec(user2, `{"imagePullSecrets": [{"name": "registry"}]}`)},

		"add a finalizer":          {patch(user1, `{"metadata":{"finalizers":["example.com/a"]}}`), "finalizers", patch(admin, `{"metadata":{"finalizers":["example.com/a"]}}`)},
		"join a Service":           {attempt{user1, "label pod " + pod + " app=web", ""}, "app cannot be edited", attempt{admin, "label pod " + pod + " app=web", ""}},
		"pin a node for good":      {annotate(user1, "karpenter.sh/do-not-disrupt", "false"), "cannot be edited", note},
		"pose as another's box":    {attempt{user1, "label pod " + pod + " " + keys.UserLabel("user2") + "=owner", ""}, "cannot be edited", attempt{user1, "label pod " + pod + " " + keys.UserLabel("user2") + "=guest", ""}},
		"add another's login":      {annotate(user1, reservation.LoginKey("user2"), "user2"), "cannot be edited", note},
		"let an admin in":          {annotate(admin, keys.Guests, "guest\nboss"), "only its owner can add", annotate(admin, keys.Guests, "")},
		"add an admin's key":       {annotate(admin, keys.SSHKeys, "key"), "only its owner can add", annotate(admin, keys.Extend, "x")},
		"add a key for a guest":    {annotate(admin, keys.GuestKeyPrefix+"a", "guest\nkey"), "only its owner can add", annotate(guest, keys.GuestKeyPrefix+"a", "guest\nkey")},
		"change it as an admin":    {attempt{admin, "set image pod/" + pod + " workspace=other", ""}, "spec cannot be changed", annotate(admin, keys.EndReason, "Cancelled")},
		"share as a guest":         {annotate(guest, keys.Guests, "guest\nuser2"), "only its owner", annotate(user1, keys.Guests, "guest\nuser2")},
		"have 45,000 guests":       {annotate(user1, keys.Guests, lines(45_000)), "at most 100 guests", annotate(user1, keys.Guests, lines(reservation.MaxGuests))},
		"have 101 guests":          {annotate(user1, keys.Guests, lines(reservation.MaxGuests+1)), "at most 100 guests", note},
		"have 101 keys":            {annotate(user1, keys.SSHKeys, lines(reservation.MaxSSHKeys+1)), "at most 100 SSH keys", annotate(user1, keys.SSHKeys, lines(reservation.MaxSSHKeys))},
		"name a guest in escapes":  {annotate(user1, keys.Guests, "a\x1b[2J"), "one user name to a line", annotate(user1, keys.Guests, "Zoë")},
		"fill the annotations":     {annotate(user1, "note", strings.Repeat("é", reservation.MaxAnnotationBytes/2)), "at most 128Ki", annotate(user1, "note", strings.Repeat("a", reservation.MaxAnnotationBytes-1000))},
		"give an endless reason":   {annotate(user1, keys.EndReason, strings.Repeat("a", reservation.MaxReasonBytes+1)), "at most 4Ki", annotate(user1, keys.EndReason, strings.Repeat("a", reservation.MaxReasonBytes))},
		"lengthen the grace":       {remove(user1, "--grace-period=200"), "cannot give it more", remove(user1, "--grace-period=4")},
		"lengthen it as an admin":  {remove(admin, "--grace-period=200"), "cannot give it more", remove(admin, "")},
		"force a delete":           {remove(user1, "--force"), "only an admin can force", remove(user1, "--now")},
		"leave its access behind":  {remove(user1, "--cascade=orphan"), "--cascade=orphan", remove(admin, "--force")},
		"grow a deleted disk":      {attempt{user1, "patch disk " + disk + ` --type=merge -p {"spec":{"deleted":true,"size":"50Ti"}}`, ""}, "deleted disk cannot", attempt{user1, "patch disk " + disk + ` --type=merge -p {"spec":{"size":"5Ti"}}`, ""}},
		"make a disk of 1024Ti":    {newDisk(user2, "user2", "size: 1024Ti"), "disks of 10Ti in all", newDisk(user2, "user2", "size: 10Ti")},
		"make a disk of 1e9999999": {newDisk(user2, "user2", "size: '1e9999999'"), "write a size like", newDisk(user2, "user2", "size: 1500M")},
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
	ownerOnly("rename a disk", "patch disk "+disk+` --type=merge -p {"spec":{"name":"mine"}}`, "", "only its owner")
	ownerOnly("delete a disk", "patch disk "+disk+` --type=merge -p {"spec":{"deleted":true}}`, "", "only its owner")
	ownerOnly("snapshot a disk", "patch disk "+disk+` --type=merge -p {"spec":{"request":{"id":"1","action":"Snapshot"}}}`, "", "only its owner")

	var all errgroup.Group
	all.SetLimit(4)
	for name, guard := range guards {
		all.Go(func() error {
			if got := guard.refused.run(); got.Status == 0 || !strings.Contains(got.Stdout+got.Stderr, guard.because) {
				t.Errorf("%s was not refused with %q: %+.500v", name, guard.because, got)
			}
			if got := guard.allowed.run(); got.Status != 0 {
				t.Errorf("%s: the allowed case failed: %+.500v", name, got)
			}
			return nil
		})
	}
	Check(t, all.Wait())
	hidden := root.Kubectl("create --dry-run=server -f - -o", "jsonpath={.spec.containers[0].env[0].value} {.spec.initContainers[0].env[1].value}").
		Input(plain("initContainers: [{name: b, image: b, env: [{name: A, value: b}]}]").input)
	hidden.Prints("void void")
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
