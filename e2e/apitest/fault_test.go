package apitest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

var (
	faultCount = flag.Int("reservations", 40, "how many reservations the fault run makes")
	faultSeed  = flag.Uint64("seed", 1, "the seed of every random run")
)

// watchUse fails the test if a node ever has more GPUs in use than it has. A
// relist after an outage is not a moment in time, so a suspicion is checked
// against a consistent list.
func (tm *team) watchUse(ctx context.Context) {
	config, err := world.Config("admin")
	Check(tm.T, err)
	overfull := func(pods []*corev1.Pod) string {
		used := map[string]int64{}
		for _, pod := range pods {
			if pod.Spec.NodeName != "" && !reservation.Stopped(pod) {
				if used[pod.Spec.NodeName] += pod.Spec.Containers[0].Resources.Limits.Name("nvidia.com/gpu", "").Value(); used[pod.Spec.NodeName] > 8 {
					return pod.Spec.NodeName
				}
			}
		}
		return ""
	}
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient(), "pods", tm.Namespace, fields.Everything()), &corev1.Pod{}, 0)
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {
		var seen []*corev1.Pod
		for _, object := range informer.GetStore().List() {
			pod, _ := object.(*corev1.Pod)
			seen = append(seen, pod)
		}
		var list corev1.PodList
		if overfull(seen) == "" || world.Admin.List(ctx, &list, client.InNamespace(tm.Namespace)) != nil {
			return
		}
		seen = nil
		for i := range list.Items {
			seen = append(seen, &list.Items[i])
		}
		if node := overfull(seen); node != "" {
			tm.T.Errorf("GPUs of %s were given twice", node)
		}
	}})
	Check(tm.T, err)
	go informer.RunWithContext(ctx)
}

// outage is the time from a kill until a request could be served again.
type outage struct{ from, to time.Time }

// killInTurn kills each program once, and goes on at random until ctx ends.
func killInTurn(ctx context.Context, t *testing.T, random *rand.Rand) (outages []outage) {
	names := []string{"scheduler", "controller", "webhook", "kube-apiserver"}
	for round := 0; round == 0 || ctx.Err() == nil; round++ {
		for _, i := range random.Perm(len(names)) {
			time.Sleep(time.Duration(500+random.IntN(2500)) * time.Millisecond)
			began := time.Now()
			if names[i] == "kube-apiserver" {
				// kwok would retry old writes, and take pods that have stopped back to Running.
				Check(t, world.Programs().Kill(t.Context(), "kwok"))
			}
			stop(t, names[i])()
			Check(t, world.Programs().Start("kwok"))
			outages = append(outages, outage{began, time.Now()})
		}
	}
	return outages
}

// seeThrough makes a reservation once, however often that must be tried, and
// waits for its end. It reports whether the request met no error.
func seeThrough(ctx context.Context, user *plugin.Client, r plugin.Request, cancels bool, after time.Duration) (smooth bool) {
	_, err := user.Reserve(ctx, r)
	for smooth = err == nil; err != nil && ctx.Err() == nil; {
		time.Sleep(time.Second)
		// A request whose answer was lost may have been made.
		if _, err = user.Find(ctx, r.Name); errors.Is(err, plugin.ErrNoSuchBox) {
			_, err = user.Reserve(ctx, r)
		}
	}
	for time.Sleep(after); ctx.Err() == nil; time.Sleep(time.Second) {
		pods, err := user.Pods().List(ctx, metav1.ListOptions{LabelSelector: keys.Reservation + "=" + r.Name})
		if err != nil {
			continue
		}
		live := reservation.Group(pods.Items)
		if len(live) == 0 || live[0].State.Final() || cancels && user.Cancel(ctx, &plugin.Box{Reservation: live[0].Reservation, Live: live[0]}, "") == nil {
			break
		}
	}
	return smooth
}

func TestFaults(t *testing.T) {
	width := 1 + *faultCount/500
	tm := newTeam(t, 12*width)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.BookedPerUser, p.PromiseSlack = new(200), "5s" })
	tm.watchUse(t.Context())
	user := tm.client("user1")

	var interrupted sync.Map
	requesting, done := context.WithCancel(t.Context())
	go func() {
		defer done()
		random, slots := rand.New(rand.NewPCG(*faultSeed, 1)), make(chan struct{}, 24*width)
		var all sync.WaitGroup
		defer all.Wait()
		for i := range *faultCount {
			r := request(tm.gpu, fmt.Sprintf("r%05d", i), []int{1, 1, 2, 4, 8, 16, 24}[random.IntN(7)], time.Duration(5+random.IntN(3))*time.Second)
			r.Env = map[string]string{"A": "b"}
			cancelAfter := time.Duration(random.IntN(8000)) * time.Millisecond
			slots <- struct{}{}
			all.Go(func() {
				defer func() { <-slots }()
				if !seeThrough(t.Context(), user, r, i%2 == 0, cancelAfter) {
					interrupted.Store(r.Name, true)
				}
			})
		}
	}()
	outages := killInTurn(requesting, t, rand.New(rand.NewPCG(*faultSeed, 2)))

	Eventually(t, func() error {
		left := tm.As("admin").Kubectl("get pods,secrets,services,roles -o name").Result()
		return Want(left.Status == 0 && strings.TrimSpace(left.Stdout) == "", "left behind: %+v", left)
	})
	var records v1alpha1.ReservationRecordList
	Eventually(t, func() error {
		err := world.Admin.List(t.Context(), &records, client.InNamespace(tm.Namespace))
		for _, record := range records.Items {
			if !record.Reservation.State.Final() {
				return fmt.Errorf("%s is still open", record.Reservation.Name)
			}
		}
		return err
	})
	recorded, late := map[string]int{}, 0
	for _, record := range records.Items {
		r := record.Reservation
		recorded[r.Name]++
		// A request whose Secret could not be made fails, and its user was told.
		if _, told := interrupted.Load(r.Name); r.State == v1alpha1.Failed && !told || r.State == v1alpha1.Expired && len(r.Nodes) != (r.GPUs+7)/8 {
			t.Errorf("%s with %d GPUs ended %s on %v: %s", r.Name, r.GPUs, r.State, r.Nodes, r.Reason)
		}
		if r.StartedAt == nil || !r.PromiseMissed() {
			continue
		}
		explained := time.Duration(0)
		for _, o := range outages {
			if o.to.After(r.CreatedAt.Time) && o.from.Before(r.StartedAt.Time) {
				explained += o.to.Sub(o.from)
			}
		}
		if late++; r.StartedAt.Sub(r.StartBy.Time) > explained+5*time.Second {
			t.Errorf("%s started %s late, after outages of %s", r.Name, r.StartedAt.Sub(r.StartBy.Time), explained)
		}
	}
	for i := range *faultCount {
		if count := recorded[fmt.Sprintf("r%05d", i)]; count != 1 {
			t.Errorf("r%d has %d records", i, count)
		}
	}
	t.Logf("%d reservations, %d kills, %d late", len(records.Items), len(outages), late)
}
