package main

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// quietProfile leaves out the Scheduled event, which would double the writes of
// a start. The pod and its record both say when it was bound, and where.
type quietProfile struct{ framework.Framework }

func (p quietProfile) EventRecorder() events.EventRecorderLogger {
	return quietRecorder{p.Framework.EventRecorder()}
}

type quietRecorder struct{ events.EventRecorderLogger }

func (r quietRecorder) WithLogger(logger klog.Logger) events.EventRecorderLogger {
	return quietRecorder{r.EventRecorderLogger.WithLogger(logger)}
}

func (r quietRecorder) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	if reason != "Scheduled" {
		r.EventRecorderLogger.Eventf(regarding, related, kind, reason, action, note, args...)
	}
}
