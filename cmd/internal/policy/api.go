package policy

import (
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/internal/paging"
)

func (p *Plan) request(method string, key manifest.Key) *rest.Request {
	kind := manifest.KindOf(key.Kind)
	r := p.api.Verb(method).AbsPath("/apis", kind.Group, kind.Version).
		NamespaceIfScoped(key.Namespace, key.Namespace != "").Resource(kind.Resource)
	if key.Name != "" && method != "POST" {
		r.Name(key.Name)
	}
	return r
}

func decode[T any](reply rest.Result, into *T) error {
	if err := reply.Error(); err != nil {
		return err
	}
	text, _ := reply.Raw()
	return json.Unmarshal(text, into)
}

// get returns nil for an object that is absent.
func (p *Plan) get(ctx context.Context, key manifest.Key) (found *manifest.Object, _ error) {
	if err := decode(p.request("GET", key).Do(ctx), &found); !apierrors.IsNotFound(err) {
		return found, err
	}
	return nil, nil
}

// readState reads the objects of some kinds that a label selector matches; "" matches all.
func (p *Plan) readState(ctx context.Context, kinds []manifest.Kind, selector string) (state, error) {
	found := state{}
	for _, kind := range kinds {
		for before, more := (metav1.ListMeta{}), true; more; more = before.Continue != "" {
			var page struct {
				Metadata metav1.ListMeta
				Items    []*manifest.Object
			}
			request := p.request("GET", manifest.Key{Kind: kind.Name}).
				Param("labelSelector", selector).Param("limit", paging.Limit(&before)).Param("continue", before.Continue)
			if err := decode(request.Do(ctx), &page); err != nil {
				return nil, err
			}
			for _, o := range page.Items {
				o.Kind = kind.Name
				found[o.Key()] = o
			}
			before = page.Metadata
		}
	}
	return found, nil
}

// send returns the object as the gateway stores it, or would; after a deletion that is nil.
func (p *Plan) send(ctx context.Context, c change, dryRun bool) (stored *manifest.Object, _ error) {
	var dryRunOption []string
	if dryRun {
		dryRunOption = []string{metav1.DryRunAll}
	}
	if c.new == nil || c.replaces() {
		// In the body: beside one, the query's dryRun is ignored.
		options := &metav1.DeleteOptions{
			DryRun:        dryRunOption,
			Preconditions: &metav1.Preconditions{ResourceVersion: &c.old.ResourceVersion},
		}
		if err := p.write(ctx, c, p.request("DELETE", c.key()).Body(options)).Error(); err != nil || c.new == nil {
			return nil, err
		}
	}
	method, object := "POST", *c.new
	object.APIVersion, object.ResourceVersion, object.UID, object.ManagedFields = c.kind().APIVersion(), "", "", nil
	if c.old != nil && !c.replaces() {
		method, object.ResourceVersion, object.UID = "PUT", c.old.ResourceVersion, c.old.UID
	}
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	request := p.request(method, c.key()).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
	if !c.kind().IsRBAC() {
		// An older gateway would drop a field that it does not know, and store another rule than was meant.
		request.Param("fieldValidation", metav1.FieldValidationStrict)
	}
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	err = decode(p.write(ctx, c, request), &stored)
	// That is the last thing to be checked, and the old binding is still there.
	if dryRun && c.replaces() && apierrors.IsAlreadyExists(err) {
		return c.new, nil
	}
	return stored, err
}

// write keeps the gateway's warnings, with the place of the object that they are about.
func (p *Plan) write(ctx context.Context, c change, request *rest.Request) rest.Result {
	if !p.options.AllKinds {
		return request.Do(ctx) // The client prints them as they come.
	}
	reply := request.WarningHandler(rest.NoWarnings{}).Do(ctx)
	for _, header := range reply.Warnings() {
		if warning := c.place + ": " + header.Text; !slices.Contains(p.Warnings, warning) {
			p.Warnings = append(p.Warnings, warning)
		}
	}
	return reply
}
