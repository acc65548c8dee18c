// Package harness lets tests use a sandbox as its users would, through the real kubectl.
package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/serve"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// Patience is how long a test waits for anything. It is no measure of speed.
const Patience = 60 * time.Second

// World is the sandbox that a package's tests share.
type World struct {
	sandbox.Cluster
	// Admin can do anything.
	Admin client.WithWatch
	count atomic.Int64
}

// Start brings up a sandbox that stops with this process.
func (w *World) Start(ctx context.Context, name string) (err error) {
	// Tests report their own errors, and cause many on purpose.
	klog.SetLogger(logr.Discard())
	ctrl.SetLogger(logr.Discard())
	if w.Checkout, err = sandbox.FindCheckout(); err != nil {
		return err
	}
	w.Dir, w.Progress, w.Tethered = filepath.Join(w.Checkout, ".cache", name), os.Stderr, true
	if err := w.Up(ctx); err != nil {
		return err
	}
	config, err := w.Config("admin")
	if err != nil {
		return err
	}
	w.Admin, err = client.NewWithWatch(config, client.Options{Scheme: serve.Scheme()})
	return err
}

// Main runs a package's tests in a sandbox of their own. After a failure its logs are kept.
func (w *World) Main(m *testing.M, name string, prepare func(context.Context) error) {
	if why := sandbox.WhyNoContainers(); why != "" && !w.Simulated {
		if os.Getenv("CI") != "" {
			fmt.Printf("FAIL: the %s tests need real nodes, and %s\n", name, why)
			os.Exit(1)
		}
		fmt.Printf("SKIPPED: the %s tests need real nodes, and %s\n", name, why)
		return
	}
	ctx := context.Background()
	err := w.Start(ctx, name)
	if err == nil && prepare != nil {
		err = prepare(ctx)
	}
	if err == nil && m.Run() != 0 {
		err = fmt.Errorf("the sandbox's logs are in %s", w.Dir)
	}
	if err == nil {
		err = sandbox.Down(ctx, w.Dir)
	}
	if err != nil {
		fmt.Println(err, w.Stop(ctx))
		os.Exit(1)
	}
}

// Next returns a number that no other test has.
func (w *World) Next() int64 { return w.count.Add(1) }

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns no error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Want returns an error unless a condition holds.
func Want(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Namespace makes an enabled namespace for one test, and returns user1 in it.
// Its pods are deleted when the test ends.
func (w *World) Namespace(t testing.TB) *User {
	t.Helper()
	name := fmt.Sprint("test-", w.Next())
	Check(t, w.Admin.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{keys.Enabled: "true", "pod-security.kubernetes.io/enforce": "baseline"},
	}}))
	Check(t, w.Admin.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "users"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "kubectl-gpu-user"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: sandbox.UserGroup}},
	}))
	Eventually(t, func() error {
		return w.Admin.Get(t.Context(), client.ObjectKey{Namespace: name, Name: "default"}, &corev1.ServiceAccount{})
	})
	t.Cleanup(func() {
		Check(t, w.Admin.DeleteAllOf(context.Background(), &corev1.Pod{}, client.InNamespace(name), client.GracePeriodSeconds(1)))
	})
	return (&User{World: w, T: t, Namespace: name}).As("user1")
}

// Update changes an object as the admin, and tries again if someone else has.
func Update[T client.Object](t testing.TB, w *World, object T, change func(T)) {
	t.Helper()
	Eventually(t, func() error {
		if err := w.Admin.Get(context.Background(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change(object)
		// An update drops the status, and a status update drops the rest.
		wanted, _ := object.DeepCopyObject().(T)
		if err := w.Admin.Update(context.Background(), object); err != nil {
			return err
		}
		wanted.SetResourceVersion(object.GetResourceVersion())
		return client.IgnoreNotFound(w.Admin.Status().Update(context.Background(), wanted))
	})
}

// SetPolicy changes the policy until the test ends. Such a test cannot be parallel.
func (w *World) SetPolicy(t testing.TB, change func(*v1alpha1.GPUPolicySpec)) {
	t.Helper()
	var before *v1alpha1.GPUPolicySpec
	policy := &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	Update(t, w, policy, func(p *v1alpha1.GPUPolicy) {
		before = p.Spec.DeepCopy()
		change(&p.Spec)
	})
	t.Cleanup(func() { Update(t, w, policy, func(p *v1alpha1.GPUPolicy) { p.Spec = *before }) })
}
