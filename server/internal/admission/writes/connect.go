package writes

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/admission"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// judgeConnect reads the query with an API server's own conversions. Every field that is
// known is present, so that an expression needs no has() for one that is false or empty.
func (w *write) judgeConnect(ctx context.Context) error {
	for _, also := range admit.SideEffects(w.verdict) {
		if interest := w.gate.Hooks.Selects(also); interest != admit.None {
			const why = "admission cannot judge a connection to a pod through its node's proxy; use the pod's own subresource"
			if err := admit.Unjudged(ctx, also, interest, why); err != nil {
				return err
			}
		}
	}
	info, query := w.info, w.out.URL.Query()
	options := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1"}}
	switch info.Subresource {
	case "proxy":
		options.SetKind(map[string]string{"pods": "Pod", "nodes": "Node", "services": "Service"}[info.Resource] + "ProxyOptions")
		options.Object["path"] = effect.ProxyPath(info.Path)
		options.Object["scheme"], _, options.Object["port"], _ = utilnet.SplitSchemeNamePort(info.Name)
	case "portforward":
		options.SetKind("PodPortForwardOptions")
		var ports []int32
		if given := query["ports"]; metav1.Convert_Slice_string_To_Slice_int32(&given, &ports, nil) != nil {
			return call.BadRequest("the ports cannot be read")
		}
		// Over SPDY, also inside a websocket, each stream names its port and the query binds
		// nothing. Without the field, an expression about it fails and so refuses.
		offered := strings.ToLower(strings.Join(w.out.Header["Sec-Websocket-Protocol"], ","))
		if w.verdict.Request.Action.Upgrade == call.WebSocket && !strings.Contains(offered, "spdy") {
			options.Object["ports"] = each(ports, func(port int32) any { return int64(port) })
		}
	default:
		options.SetKind("PodAttachOptions")
		if info.Subresource == "exec" {
			options.SetKind("PodExecOptions")
			options.Object["command"] = each(query["command"], func(word string) any { return word })
		}
		options.Object["container"] = query.Get("container")
		for _, name := range []string{"stdin", "stdout", "stderr", "tty"} {
			var set bool
			given := query[name]
			_ = runtime.Convert_Slice_string_To_bool(&given, &set, nil) // It cannot fail.
			options.Object[name] = set
		}
	}
	return w.validate(ctx, view{Request: w.request(admission.Connect), object: options})
}

// each makes a list in the form of decoded JSON.
func each[T any](values []T, convert func(T) any) []any {
	list := make([]any, len(values))
	for i, value := range values {
		list[i] = convert(value)
	}
	return list
}
