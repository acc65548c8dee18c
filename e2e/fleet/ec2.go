// Package fleet holds stand-ins for the outside systems of a real fleet.
package fleet

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// EC2 answers the query API's calls that the controller makes. Every list comes one
// item to a page, after an empty page, and each kind of call is first throttled.
type EC2 struct {
	mu        sync.Mutex
	instances []Instance
	denied    string
	calls     map[string]int
}

// Instance is a machine, and its reservation if it has one.
type Instance struct {
	ID, Type string
	// Reservation is "capacity-block", "default" or "".
	Reservation string
	End         time.Time
	Layers      []string
}

// Set replaces the instances, and names a call that is not allowed.
func (e *EC2) Set(denied string, instances ...Instance) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.denied, e.instances = denied, instances
}

// Calls returns the kinds of call that have been made.
func (e *EC2) Calls() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Sorted(maps.Keys(e.calls))
}

func (e *EC2) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	action := r.FormValue("Action")
	fail := func(status int, code string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", code, action)
	}
	if e.calls == nil {
		e.calls = map[string]int{}
	}
	switch e.calls[action]++; {
	case action == e.denied:
		fail(http.StatusForbidden, "UnauthorizedOperation")
		return
	case e.calls[action] == 1:
		fail(http.StatusServiceUnavailable, "RequestLimitExceeded")
		return
	case action == "DescribeInstanceTopology" && r.Form.Has("MaxResults"):
		fail(http.StatusBadRequest, "InvalidParameterCombination")
		return
	}
	set, items := e.items(action, func(value string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(r.Form)), func(values []string) bool { return values[0] == value })
	})
	items = append([]string{""}, items...)
	page, _ := strconv.Atoi(r.FormValue("NextToken"))
	fmt.Fprintf(w, "<%sResponse><%s>%s</%[2]s>", action, set, items[min(page, len(items)-1)])
	if page+1 < len(items) {
		fmt.Fprintf(w, "<nextToken>%d</nextToken>", page+1)
	}
	fmt.Fprintf(w, "</%sResponse>", action)
}

func (e *EC2) items(action string, named func(string) bool) (set string, items []string) {
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			items = append(items, "<item>"+fmt.Sprintf(format, args...)+"</item>")
		}
	}
	for _, i := range e.instances {
		switch action {
		case "DescribeInstances":
			add(named(i.ID), "<instancesSet><item><instanceId>%s</instanceId><instanceType>%s</instanceType><capacityReservationId>cr-%[1]s</capacityReservationId></item></instancesSet>", i.ID, i.Type)
		case "DescribeCapacityReservations":
			add(i.Reservation != "", "<capacityReservationId>cr-%s</capacityReservationId><reservationType>%s</reservationType><endDate>%s</endDate>", i.ID, i.Reservation, i.End.UTC().Format(time.RFC3339))
		case "DescribeInstanceTopology":
			add(named(i.ID) && i.Layers != nil, "<instanceId>%s</instanceId><networkNodeSet><item>%s</item></networkNodeSet>", i.ID, strings.Join(i.Layers, "</item><item>"))
		}
	}
	add(action == "DescribeInstanceTypes" && named("p5en.48xlarge"), `<instanceType>p5en.48xlarge</instanceType><vCpuInfo><defaultVCpus>192</defaultVCpus></vCpuInfo>
<memoryInfo><sizeInMiB>2097152</sizeInMiB></memoryInfo><processorInfo><supportedArchitectures><item>x86_64</item></supportedArchitectures></processorInfo>
<gpuInfo><gpus><item><name>%s</name><manufacturer>NVIDIA</manufacturer><count>8</count><memoryInfo><sizeInMiB>144384</sizeInMiB></memoryInfo></item></gpus></gpuInfo>`, "H200")
	return map[string]string{
		"DescribeInstances": "reservationSet", "DescribeCapacityReservations": "capacityReservationSet",
		"DescribeInstanceTopology": "instanceSet", "DescribeInstanceTypes": "instanceTypeSet",
	}[action], items
}
