package apitest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// allowList is what the user guide says that a pod written by hand may set. It is
// written apart from the webhook's own list, so that each checks the other.
var allowList = regexp.MustCompile("^(" + strings.Join([]string{
	`metadata\.(name|generateName|namespace|annotations)`,
	`spec\.(nodeSelector|imagePullSecrets(\.name)?)`,
	`spec\.affinity(\.nodeAffinity(\.required\w+(\.nodeSelectorTerms(\.match(Expressions|Fields)(\.(key|operator|values))?)?)?)?)?`,
	`spec\.volumes(\.(name|emptyDir(\.(medium|sizeLimit))?|persistentVolumeClaim(\.(claimName|readOnly))?|projected(\.(defaultMode|sources))?))?`,
	`spec\.volumes(\.projected\.sources)?\.(secret|configMap)(\.(name|secretName|optional|defaultMode|items(\.(key|path|mode))?))?`,
	anyContainer + `(\.(name|image|imagePullPolicy|command|args|workingDir|resources\.(requests|limits)))?`,
	anyContainer + `\.env(\.(name|value|valueFrom(\.((secret|configMap)KeyRef(\.(name|key|optional))?|fieldRef(\.(apiVersion|fieldPath))?))?))?`,
	anyContainer + `\.envFrom(\.(prefix|(secret|configMap)Ref(\.(name|optional))?))?`,
	anyContainer + `\.(ports(\.(name|containerPort|protocol))?|volumeMounts(\.(name|mountPath|subPath|readOnly))?)`,
	`spec\.initContainers\.restartPolicy`,
	`spec\.initContainers\.\w+Probe(\.(\w+Threshold|(initialDelay|timeout|period)Seconds|exec(\.command)?|httpGet(\.(path|port|scheme))?|tcpSocket(\.port)?))?`,
	`spec\.initContainers\.securityContext(\.(runAs(User|Group|NonRoot)|readOnlyRootFilesystem|allowPrivilegeEscalation|capabilities(\.drop)?))?`,
}, "|") + ")$")

const anyContainer = `spec\.(containers|initContainers)`

// field is one way to set one field of a pod.
type field struct {
	// path has JSON names, and no list indexes.
	path string
	set  func(pod reflect.Value)
}

// samples are values for the types that cannot be filled in field by field.
var samples = []any{resource.MustParse("7"), intstr.FromInt32(7), metav1.Unix(1e9, 0), metav1.FieldsV1{}}

// fieldsOf walks a type. reach returns the value of that type within a pod, and makes what is missing on the way.
func fieldsOf(kind reflect.Type, path string, reach func(reflect.Value) reflect.Value) (found []field) {
	setTo := func(value reflect.Value) field {
		return field{path, func(pod reflect.Value) { reach(pod).Set(value.Convert(kind)) }}
	}
	if i := slices.IndexFunc(samples, func(sample any) bool { return reflect.TypeOf(sample) == kind }); i >= 0 {
		return []field{setTo(reflect.ValueOf(samples[i]))}
	}
	switch kind.Kind() {
	case reflect.String:
		return []field{setTo(reflect.ValueOf("x"))}
	case reflect.Bool:
		return []field{setTo(reflect.ValueOf(true)), setTo(reflect.ValueOf(false))}
	case reflect.Int32, reflect.Int64:
		return []field{setTo(reflect.ValueOf(7))}
	case reflect.Map:
		value := reflect.New(kind.Elem()).Elem()
		fieldsOf(kind.Elem(), path, func(reflect.Value) reflect.Value { return value })[0].set(value)
		return []field{{path, func(pod reflect.Value) {
			if reach(pod).IsNil() {
				reach(pod).Set(reflect.MakeMap(kind))
			}
			reach(pod).SetMapIndex(reflect.ValueOf("x").Convert(kind.Key()), value)
		}}}
	case reflect.Pointer, reflect.Slice:
		inside := func(pod reflect.Value) reflect.Value { return firstIn(reach(pod)) }
		// An object that is there and empty can mean something too.
		if kind.Elem().Kind() == reflect.Struct {
			found = append(found, field{path, func(pod reflect.Value) { inside(pod) }})
		}
		return append(found, fieldsOf(kind.Elem(), path, inside)...)
	case reflect.Struct:
		for member := range kind.Fields() {
			name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
			inner := strings.Trim(path+"."+name, ".")
			found = append(found, fieldsOf(member.Type, inner, func(pod reflect.Value) reflect.Value { return reach(pod).FieldByIndex(member.Index) })...)
		}
		return found
	}
	panic("the walk does not know " + kind.String() + ", at " + path)
}

// firstIn returns what a pointer points to, or a list's first item, and makes it if need be.
func firstIn(value reflect.Value) reflect.Value {
	if value.Kind() == reflect.Pointer {
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		return value.Elem()
	}
	if value.Len() == 0 {
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
	}
	return value.Index(0)
}

// fieldTrial submits pods as a user, as dry runs.
type fieldTrial struct {
	*team
	user *plugin.Client
}

// submit returns the box that a plain request becomes with some fields set, less what differs each time.
func (f fieldTrial) submit(fields ...field) (*corev1.Pod, error) {
	var pod corev1.Pod
	request := f.manifest("trial", nil, `{"containers": [{"name": "workspace"}], "initContainers": [{"name": "helper", "image": "a", "restartPolicy": "Always"}],
		"volumes": [{"name": "own", "emptyDir": {}}]}`)
	if err := yaml.Unmarshal([]byte(request), &pod); err != nil {
		return nil, err
	}
	for _, field := range fields {
		field.set(reflect.ValueOf(&pod).Elem())
	}
	// As strict JSON, a field that an older API server does not know is refused, and not dropped.
	body, err := json.Marshal(&pod)
	if err != nil {
		return nil, err
	}
	box := &corev1.Pod{}
	err = f.user.Core.CoreV1().RESTClient().Post().Namespace(f.Namespace).Resource("pods").
		Param("dryRun", metav1.DryRunAll).Param("fieldValidation", metav1.FieldValidationStrict).
		SetHeader("Content-Type", "application/json").Body(body).Do(f.T.Context()).Into(box)
	if err != nil {
		return nil, err
	}
	box.UID, box.CreationTimestamp, box.ManagedFields, box.Labels[keys.ID] = "", metav1.Time{}, nil, ""
	return box, nil
}

var (
	refusedByName = regexp.MustCompile(`denied the request: a reservation cannot (?:set (\S+);|have the label x in (metadata.labels))`)
	unknownField  = regexp.MustCompile(`unknown field "([^"]+)"`)
	listIndex     = regexp.MustCompile(`\[\d+\]`)
	// These are refused by the API server or its built-in plugins, before any webhook is called.
	refusedEarlier = regexp.MustCompile(`^(kind|apiVersion|spec\.(serviceAccount(Name)?|priority(ClassName)?|preemptionPolicy|runtimeClassName))$`)
)

// check submits some fields. Those that are not on the allow-list must be refused by
// name, or change nothing. The values are junk, so a later refusal for being invalid would prove nothing.
func (f fieldTrial) check(fields ...field) error {
	var allowed []field
	var others []string
	for _, field := range fields {
		if allowList.MatchString(field.path) {
			allowed = append(allowed, field)
		} else {
			others = append(others, field.path)
		}
	}
	got, err := f.submit(fields...)
	if named := refusedByName.FindStringSubmatch(fmt.Sprint(err)); named != nil {
		path := listIndex.ReplaceAllString(named[1]+named[2], "")
		isCause := func(other string) bool { return strings.HasPrefix(other, path) }
		return Want(slices.ContainsFunc(others, isCause), "with %q set, this was refused for another field: %v", others, err)
	}
	if unknown := unknownField.FindStringSubmatch(fmt.Sprint(err)); unknown != nil {
		path := listIndex.ReplaceAllString(unknown[1], "")
		isCause := func(other string) bool { return strings.HasPrefix(other, path) }
		return Want(slices.ContainsFunc(others, isCause), "with %q set, another field is unknown: %v", others, err)
	}
	if len(others) == 0 || err != nil && slices.ContainsFunc(others, refusedEarlier.MatchString) {
		return nil
	}
	want, wantErr := f.submit(allowed...)
	if err != nil || wantErr != nil {
		return Want(err != nil && wantErr != nil, "with %q set the answer is %v, and without, %v", others, err, wantErr)
	}
	diff := cmp.Diff(want, got)
	return Want(diff == "", "%q changed the box:\n%s", others, diff)
}

func TestEveryFieldOfAPodIsRefusedOrChangesNothingOrIsAllowed(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	trial := fieldTrial{tm, tm.client("user1")}
	_, err := trial.submit()
	Check(t, err)

	fields := fieldsOf(reflect.TypeFor[corev1.Pod](), "", func(pod reflect.Value) reflect.Value { return pod })
	var groups [][]field
	for _, one := range fields {
		groups = append(groups, []field{one})
	}
	// Most fields are refused alone. Groups draw more often from the rest, where one could let in another.
	harmless := slices.DeleteFunc(slices.Clone(fields), func(f field) bool {
		return !allowList.MatchString(f.path) && strings.Count(f.path, ".") > 1
	})
	random := rand.New(rand.NewPCG(*faultSeed, 3))
	for range 300 {
		group := []field{fields[random.IntN(len(fields))]}
		for range 1 + random.IntN(4) {
			group = append(group, harmless[random.IntN(len(harmless))])
		}
		groups = append(groups, group[random.IntN(2):])
	}
	var all errgroup.Group
	all.SetLimit(4)
	for _, group := range groups {
		all.Go(func() error {
			if err := trial.check(group...); err != nil {
				t.Error(err)
			}
			return nil
		})
	}
	Check(t, all.Wait())
	t.Logf("%d fields, and %d trials", len(fields), len(groups))
}
