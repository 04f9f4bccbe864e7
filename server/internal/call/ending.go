package call

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// This file tells a client why the gateway has ended its stream.

type shutdown struct{ error }

func (s shutdown) Unwrap() error { return s.error }

// ShuttingDown is the refusal of a gateway that is stopping.
func ShuttingDown() error { return shutdown{Unavailable("the gateway is shutting down")} }

// WhyEnded returns what to tell the client of a stream, or nil unless the gateway has ended it.
func (c *Call) WhyEnded() *metav1.Status {
	cause, ok := errors.AsType[*apierrors.StatusError](context.Cause(c.Context()))
	if !ok {
		return nil
	}
	status := cause.ErrStatus
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	status.Message = "ended by Gatehouse: " + identity.Redact(status.Message)
	return &status
}

// ExplainEndedWatch adds an ERROR event to a watch in JSON that the gateway has ended. At a shutdown it adds none:
// without one clients resume on another replica, and with one they would all list everything again.
func (c *Call) ExplainEndedWatch() {
	if c.Status() != http.StatusOK || c.Info.Verb != "watch" || c.Effects.Has(effect.Proxies) || c.writer.midLine {
		return
	}
	why, header := c.WhyEnded(), c.writer.Header()
	if why == nil || errors.As(context.Cause(c.Context()), new(shutdown)) ||
		!strings.HasPrefix(header.Get("Content-Type"), runtime.ContentTypeJSON) || header.Get("Content-Encoding") != "" {
		return
	}
	status, _ := json.Marshal(why) // Strings and numbers cannot fail.
	event := metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Raw: status}}
	_ = json.NewEncoder(&c.writer).Encode(event) // It fails only if the client has gone.
}
