package policies

import (
	"maps"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// inOtherEventsGroup returns the write of an event as the other of its two API groups spells it,
// so that a policy finds the fields that it was written for. As in Kubernetes, requestKind and
// requestResource keep what the client sent.
func (in *input) inOtherEventsGroup() *input {
	other := *in
	group, _ := effect.AliasGroup(in.request.Resource.Group, in.request.Resource.Resource)
	other.request.Kind.Group, other.request.Resource.Group = group, group
	other.object, other.oldObject = convertEvent(in.object, group), convertEvent(in.oldObject, group)
	return &other
}

func convertEvent(event tree, toGroup string) tree {
	if event == nil {
		return nil
	}
	converted := maps.Clone(event)
	converted["apiVersion"] = schema.GroupVersion{Group: toGroup, Version: "v1"}.String()
	// Each field's name in the core group, and in events.k8s.io.
	for from, to := range map[string]string{
		"involvedObject": "regarding", "message": "note", "reportingComponent": "reportingController", "source": "deprecatedSource",
		"firstTimestamp": "deprecatedFirstTimestamp", "lastTimestamp": "deprecatedLastTimestamp", "count": "deprecatedCount",
	} {
		if toGroup == "" {
			from, to = to, from
		}
		if value, set := event[from]; set {
			converted[to] = value
			delete(converted, from)
		}
	}
	return converted
}
