package recording

import (
	"context"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// castResource is the subresource "cast". It connects, since the library would refuse a get that asks for its media type.
type castResource struct{ parent resource }

func (castResource) New() runtime.Object                               { return &v1.Recording{} }
func (castResource) Destroy()                                          {}
func (castResource) ConnectMethods() []string                          { return []string{http.MethodGet} }
func (castResource) NewConnectOptions() (runtime.Object, bool, string) { return nil, false, "" }

func (c castResource) Connect(ctx context.Context, name string, _ runtime.Object, responder rest.Responder) (http.Handler, error) {
	recording, err := c.parent.one(ctx, name)
	if err != nil {
		return nil, err
	}
	text, err := c.parent.archive.Cast(ctx, name)
	if err != nil {
		return nil, c.parent.unavailable(ctx, err)
	}
	if text.Size < recording.Status.Bytes {
		warning.AddWarning(ctx, "", "a part of the recording is missing from the store, so it ends early")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		begun := false
		for part, err := range text.Parts {
			if err != nil {
				// Later, the client knows by the length that it was promised.
				if refusal := c.parent.unavailable(ctx, err); !begun {
					responder.Error(refusal)
				}
				return
			}
			if !begun {
				begun = true
				w.Header().Set("Content-Type", "application/x-asciicast")
				w.Header().Set("Content-Length", strconv.FormatInt(text.Size, 10))
				w.Header().Set("X-Content-Type-Options", "nosniff")
				w.Header().Set("Cache-Control", "no-store")
			}
			if _, err := w.Write(part); err != nil {
				return
			}
		}
	}), nil
}
