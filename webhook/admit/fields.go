package admit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// fields says which parts of an object a user may set, by their JSON names. A nil
// entry allows a value, or a list or map of values. Lists of objects need no
// level of their own.
type fields map[string]fields

// only allows some values.
func only(names ...string) fields {
	allowed := fields{}
	for _, name := range names {
		allowed[name] = nil
	}
	return allowed
}

// and returns these fields together with more.
func (f fields) and(more fields) fields {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

// requestFields is the allow-list. Whatever a later Kubernetes adds is refused until it is named here.
var requestFields = fields{
	"metadata": only("name", "generateName", "namespace", "labels", "annotations"),
	"spec": {
		"containers":       containerFields,
		"initContainers":   containerFields.and(helperFields),
		"volumes":          volumeFields,
		"imagePullSecrets": only("name"),
		"nodeSelector":     nil,
		"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": {
			"matchExpressions": only("key", "operator", "values"),
			"matchFields":      only("key", "operator", "values"),
		}}}},
	},
}

var (
	containerFields = only("name", "image", "imagePullPolicy", "command", "args", "workingDir").and(fields{
		"env": only("name", "value").and(fields{"valueFrom": {
			"secretKeyRef":    only("name", "key", "optional"),
			"configMapKeyRef": only("name", "key", "optional"),
			"fieldRef":        only("apiVersion", "fieldPath"),
		}}),
		"envFrom":      only("prefix").and(fields{"secretRef": only("name", "optional"), "configMapRef": only("name", "optional")}),
		"ports":        only("name", "containerPort", "protocol"),
		"resources":    only("requests", "limits"),
		"volumeMounts": only("name", "mountPath", "subPath", "readOnly"),
	})

	helperFields = fields{
		"restartPolicy": nil,
		"startupProbe":  probeFields, "readinessProbe": probeFields, "livenessProbe": probeFields,
		"securityContext": only("runAsUser", "runAsGroup", "runAsNonRoot", "readOnlyRootFilesystem", "allowPrivilegeEscalation").
			and(fields{"capabilities": only("drop")}),
	}

	// A probe has no host, or the kubelet would call any address for the user.
	probeFields = only("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold").and(fields{
		"exec": only("command"), "httpGet": only("path", "port", "scheme"), "tcpSocket": only("port"),
	})

	itemFields   = fields{"items": only("key", "path", "mode")}
	volumeFields = only("name").and(fields{
		"emptyDir":              only("medium", "sizeLimit"),
		"persistentVolumeClaim": only("claimName", "readOnly"),
		"configMap":             only("name", "optional", "defaultMode").and(itemFields),
		"secret":                only("secretName", "optional", "defaultMode").and(itemFields),
		"projected": only("defaultMode").and(fields{"sources": {
			"secret":    only("name", "optional").and(itemFields),
			"configMap": only("name", "optional").and(itemFields),
		}}),
	})
)

// insteadOf says what to do in place of the fields that people most often reach for.
var insteadOf = map[string]string{
	"spec.nodeName":                      "narrow the choice of nodes with --node-selector",
	"spec.tolerations":                   "an admin can add them to its GPUType",
	"spec.schedulingGates":               "book a later start with --at",
	"spec.resourceClaims":                "its GPUs come from its type",
	"spec.activeDeadlineSeconds":         "set its time with the annotation " + keys.Duration,
	"spec.terminationGracePeriodSeconds": "policy sets its grace",
	"spec.containers[0].securityContext": "policy sets the user that shells run as, and --profiling adds the profilers' capabilities",
}

// checkFields refuses the first field that is set and is not on the allow-list.
func checkFields(pod *corev1.Pod) error {
	written, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return failed("reading the pod", err)
	}
	delete(written, "status") // The API server discards it.
	field := strings.TrimPrefix(requestFields.firstOther(written), ".")
	switch {
	case field == "":
		return nil
	case insteadOf[field] != "":
		return fmt.Errorf("a reservation cannot set %s; %s", field, insteadOf[field])
	}
	return fmt.Errorf("a reservation cannot set %s; leave it out", field)
}

// firstOther returns the path to a part of a JSON value that is not allowed, or "".
func (f fields) firstOther(value any) string {
	if f == nil {
		return ""
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if rest := f.firstOther(item); rest != "" {
				return fmt.Sprintf("[%d]%s", i, rest)
			}
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			inner, allowed := f[name]
			if !allowed && value[name] != nil {
				return "." + name
			}
			if rest := inner.firstOther(value[name]); rest != "" {
				return "." + name + rest
			}
		}
	}
	return ""
}
