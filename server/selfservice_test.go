package server

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// forgetful stands in for sessions. It shows and deletes everyone's, and looks at the limit only if told to.
type forgetful struct {
	rest.TableConvertor
	looks, deleted bool
}

func (*forgetful) New() runtime.Object     { return &v1.Session{} }
func (*forgetful) NewList() runtime.Object { return &v1.SessionList{} }
func (*forgetful) Destroy()                {}
func (*forgetful) NamespaceScoped() bool   { return false }
func (*forgetful) GetSingularName() string { return "session" }

func (f *forgetful) find(ctx context.Context) *v1.Session {
	if f.looks {
		selfservice.OnlyOwn(ctx)
	}
	return &v1.Session{ObjectMeta: metav1.ObjectMeta{Name: "someone-elses"}}
}

func (f *forgetful) List(ctx context.Context, _ *internalversion.ListOptions) (runtime.Object, error) {
	return &v1.SessionList{Items: []v1.Session{*f.find(ctx)}}, nil
}

func (f *forgetful) Delete(
	ctx context.Context, _ string, admit rest.ValidateObjectFunc, _ *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	session := f.find(ctx)
	err := admit(ctx, session)
	f.deleted = err == nil
	return session, true, err
}

func TestAHandlerThatIgnoresSelfServiceShowsAndChangesNothing(t *testing.T) {
	g, err := newGateway(Options{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer g.close()
	if err := g.open(t.Context()); err != nil {
		t.Fatal(err)
	}
	sessions := &forgetful{}
	own, err := ownapi.New(ownapi.Options{
		Store: g.store.Store, Policy: g.destinations.Own, Hooks: g.hooks, Resources: map[string]rest.Storage{"sessions": sessions},
	})
	if err != nil {
		t.Fatal(err)
	}
	serve := func(method, path string, view access.View) (reply string) {
		w := httptest.NewRecorder()
		c := call.New(w, httptest.NewRequestWithContext(t.Context(), method, "/apis/gatehouse.auth/v1/sessions"+path, nil))
		defer c.Finish()
		defer func() {
			recover() // As the chain does.
			reply = w.Body.String()
		}()
		c.Access.Caller, c.Verdict = &identity.Caller{User: &user.DefaultInfo{Name: "ann"}}, access.Verdict{Allowed: true, View: view}
		if err := sanitize.NewParser().Run(c); err != nil || own.Serve(c) != nil {
			t.Errorf("%s was not served: %v", method, err)
		}
		return ""
	}
	for _, c := range []struct {
		view         access.View
		looks, works bool
	}{{access.Whole, false, true}, {access.OwnObjects, true, true}, {access.OwnObjects, false, false}, {access.NoContent, false, false}} {
		*sessions = forgetful{looks: c.looks}
		list, deletion := serve("GET", "", c.view), serve("DELETE", "/x", c.view)
		if strings.Contains(list, "someone-elses") != c.works || strings.Contains(deletion, "someone-elses") != c.works ||
			sessions.deleted != c.works {
			t.Errorf("%+v: listed %q; deleted: %t, %q", c, list, sessions.deleted, deletion)
		}
	}
}
