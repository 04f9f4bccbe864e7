package writes

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// objectPath is the request's path without its subresource.
func (w *write) objectPath() string {
	parts := strings.Split(strings.Trim(w.info.Path, "/"), "/")
	return "/" + strings.Join(parts[:len(parts)-max(0, len(w.info.Parts)-2)], "/")
}

func (w *write) resource() schema.GroupResource {
	return schema.GroupResource{Group: w.info.APIGroup, Resource: w.info.Resource}
}

func (w *write) conflict(why string) error {
	return apierrors.NewConflict(w.resource(), w.info.Name, errors.New(why))
}

// read gets an object as the admission component. Its only error that is the cluster's is NotFound.
func (w *write) read(ctx context.Context, path string) (*unstructured.Unstructured, error) {
	object, err := w.gate.Read(ctx, path)
	if object == nil && err == nil {
		err = apierrors.NewNotFound(w.resource(), w.info.Name)
	}
	return object, err
}

// Read gets an object as the admission component, or nil if there is none. Its error is a refusal for the client.
func (g *Gate) Read(ctx context.Context, path string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	var text []byte
	body, err := g.Reader.Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err == nil {
		defer func() { _ = body.Close() }()
		text, err = call.ClusterReply().ReadReply(ctx, &http.Response{Body: body, ContentLength: -1})
		if call.IsPastLimit(err) {
			return nil, err
		}
	}
	if err == nil && decodeInTurn(ctx, text, object) != nil {
		err = errors.New("the answer is no object")
	}
	switch {
	case err == nil:
		return object, nil
	case apierrors.IsNotFound(err):
		return nil, nil
	case ctx.Err() == nil:
		g.Failures.Do(func() {
			g.Log.Warn("admission cannot read an object; `gatehouse doctor` checks its rights", "error", err)
		})
	}
	return nil, call.Unavailable("the write was not carried out: "+
		"the gateway could not read from cluster %q what it would replace; its log says why", g.Policy.Target.Cluster)
}

func decodeInTurn(ctx context.Context, text []byte, object *unstructured.Unstructured) error {
	done, err := budget.Turn(ctx)
	if err != nil {
		return err
	}
	defer done()
	return object.UnmarshalJSON(text)
}

// readVersion is read for the version that a dry run started from.
func (w *write) readVersion(ctx context.Context, path string, want version) (*unstructured.Unstructured, error) {
	object, err := w.read(ctx, path)
	if apierrors.IsNotFound(err) || err == nil && versionOf(object) != want {
		return nil, errChanged
	}
	return object, err
}

func (w *write) builtIn() bool { return scheme.Scheme.IsGroupRegistered(w.info.APIGroup) }

// isAggregated reports whether another server than the API server serves the group. One that
// ignored a dry run would store what has not been judged.
func (w *write) isAggregated(ctx context.Context) (bool, error) {
	if w.builtIn() {
		return false, nil
	}
	service, err := w.read(ctx, "/apis/apiregistration.k8s.io/v1/apiservices/"+w.info.APIVersion+"."+w.info.APIGroup)
	if err != nil {
		// Without an APIService only the API server itself can answer.
		return false, utilerrors.FilterOut(err, apierrors.IsNotFound)
	}
	remote, _, _ := unstructured.NestedFieldNoCopy(service.Object, "spec", "service")
	return remote != nil, nil
}

// replicasField is where a scale writes to.
func (w *write) replicasField(ctx context.Context) (string, error) {
	const usual = ".spec.replicas"
	if w.builtIn() {
		return usual, nil
	}
	definition, err := w.read(ctx, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+w.resource().String())
	if err != nil {
		return "", err
	}
	var field string
	versions, _, _ := unstructured.NestedSlice(definition.Object, "spec", "versions")
	for _, entry := range versions {
		if served, ok := entry.(map[string]any); ok && served["name"] == w.info.APIVersion {
			field, _, _ = unstructured.NestedString(served, "subresources", "scale", "specReplicasPath")
		}
	}
	return cmp.Or(field, usual), nil
}
