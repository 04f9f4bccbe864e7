package allnamespaces

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// page is a list or a table. Its objects pass as they came.
type page struct {
	metav1.TypeMeta `json:",inline"`

	Metadata metav1.ListMeta   `json:"metadata"`
	Columns  json.RawMessage   `json:"columnDefinitions,omitzero"`
	Items    []json.RawMessage `json:"items,omitzero"`
	Rows     []json.RawMessage `json:"rows,omitzero"`
}

func (p *page) isTable() bool { return p.Kind == "Table" }

func (p *page) objects() *[]json.RawMessage {
	if p.isTable() {
		return &p.Rows
	}
	return &p.Items
}

// place is where a page begins.
type place struct {
	// Version is the one that the client is told, or empty before the first answer.
	Version string `json:"v"`
	// Part is an index of the namespaces, Continue the cluster's token within that one, and Skip how many objects after it have been sent.
	Part     int    `json:"p"`
	Continue string `json:"c,omitempty"`
	Skip     int64  `json:"s,omitempty"`
}

const tokenPrefix = "gatehouse."

// sealedFor keeps a token from working for another user, or in another list.
func (r *request) sealedFor() string {
	caller := r.call.Caller()
	return fmt.Sprintf("%q %q %q %q %q", caller.Real().Name, caller.User.Name, r.Policy.Target.Cluster, r.call.Info.Path, r.set)
}

func (r *request) tokenFor(at *place) string {
	text, _ := json.Marshal(at) // Strings and numbers cannot fail.
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(r.Sealer().Seal(r.sealedFor(), text))
}

// beginning takes the latest version wherever that is allowed, since an older one may be gone from etcd.
func (r *request) beginning() (at *place, err error) {
	at = &place{}
	switch asked := r.options.ResourceVersion; {
	case r.options.Continue != "":
		sealed, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(r.options.Continue, tokenPrefix))
		if text, err := r.Sealer().Open(r.sealedFor(), sealed); err != nil || json.Unmarshal(text, at) != nil {
			return nil, expired()
		}
	case r.options.ResourceVersionMatch != metav1.ResourceVersionMatchExact:
	case len(asked) > setDigits:
		at.Version = asked
	default:
		at.Version = r.versionFor(asked)
	}
	return at, nil
}

func (r *request) serveList() error {
	at, err := r.beginning()
	if err != nil {
		return err
	}
	merged, next, err := r.list(r.call.Context(), at, max(r.options.Limit, 0))
	if err != nil {
		return err
	}
	if next != nil {
		merged.Metadata.Continue = r.tokenFor(next)
	}
	body, err := json.Marshal(merged)
	if err == nil {
		body, err = r.answer.FromJSON(r.call.Context(), body)
	}
	if err != nil {
		return err
	}
	r.call.Writer().Header().Set("Content-Type", r.answer.ContentType())
	r.call.Writer().WriteHeader(http.StatusOK)
	_, _ = r.call.Writer().Write(body) // It fails only if the client has gone.
	return nil
}

// list returns up to limit objects, or with zero all, and where the next page begins if there is one.
func (r *request) list(ctx context.Context, from *place, limit int64) (merged *page, next *place, _ error) {
	at, objects := *from, []json.RawMessage{}
	// The first answer fixes the version. With a limit the batches grow slowly, since it may be reached at any moment.
	for batch := 1; at.Part < len(r.parts) && next == nil; batch = min(4*batch, atOnce) {
		room := max(limit-int64(len(objects)), 0)
		pages, err := r.fetchAll(ctx, at, min(batch, len(r.parts)-at.Part), room)
		if err != nil {
			return nil, nil, err
		}
		merged = cmp.Or(merged, pages[0])
		at.Version = cmp.Or(at.Version, r.versionFor(merged.Metadata.ResourceVersion))
		for _, p := range pages {
			found := (*p.objects())[min(at.Skip, int64(len(*p.objects()))):]
			taken := int64(len(found))
			if limit > 0 {
				taken = min(taken, limit-int64(len(objects)))
			}
			objects = append(objects, found[:taken]...)
			switch {
			case taken < int64(len(found)):
				at.Skip += taken
			case p.Metadata.Continue != "":
				at.Continue, at.Skip = p.Metadata.Continue, 0
			default:
				at = place{Version: at.Version, Part: at.Part + 1}
				if limit == 0 || int64(len(objects)) < limit || at.Part == len(r.parts) {
					continue
				}
			}
			next = &at
			break
		}
	}
	if merged == nil {
		return nil, nil, expired() // The last right has just gone.
	}
	merged.Metadata, *merged.objects() = metav1.ListMeta{ResourceVersion: at.Version}, objects
	return merged, next, nil
}

// fetchAll asks for some namespaces at once, from a place on.
func (r *request) fetchAll(ctx context.Context, from place, count int, limit int64) ([]*page, error) {
	pages := make([]*page, count)
	if err := budget.Take(ctx, count*perRequest); err != nil {
		return nil, err
	}
	defer budget.Give(ctx, count*perRequest)
	if err := r.call.Allowance.TakeRequests(count); err != nil {
		return nil, err
	}
	fetching, ctx := errgroup.WithContext(ctx)
	for i := range pages {
		at := from
		if i > 0 {
			at = place{Version: from.Version, Part: from.Part + i}
		}
		fetching.Go(func() (err error) {
			pages[i], err = r.fetch(ctx, at, limit)
			return err
		})
	}
	return pages, fetching.Wait()
}

func (r *request) fetch(ctx context.Context, at place, limit int64) (*page, error) {
	query, namespace := url.Values{}, r.parts[at.Part].Namespace
	if limit > 0 {
		query.Set("limit", strconv.FormatInt(at.Skip+min(limit, math.MaxInt32), 10))
	}
	if at.Continue != "" {
		query.Set("continue", at.Continue)
	} else if at.Version != "" {
		version, err := r.clustersVersion(at.Version)
		if err != nil {
			return nil, err
		}
		query["resourceVersion"], query["resourceVersionMatch"] = []string{version}, []string{string(metav1.ResourceVersionMatchExact)}
	}
	res, err := r.ask(ctx, namespace, query)
	if err != nil {
		return nil, err
	}
	defer func() { _ = res.Body.Close() }()
	p, err := readPage(ctx, res)
	if err != nil {
		return nil, r.unreadable(namespace, err)
	}
	return p, nil
}

// readPage counts the page, and its copy in the merged one, until the request ends.
func readPage(ctx context.Context, res *http.Response) (*page, error) {
	limit := call.BodyLimit{What: "one namespace's part of a list, which `limit` makes smaller", Size: shape.Size{Bytes: 256 << 20}}
	body, err := limit.Read(ctx, res.Body, res.ContentLength)
	if err != nil {
		return nil, err
	}
	// Only a cluster that has been taken over would make an item of each node.
	const perByte, perNode = 3, 24
	if err := budget.Take(ctx, perByte*len(body)+perNode*shape.OfJSON(body).Nodes); err != nil {
		return nil, err
	}
	p := &page{}
	if !strings.HasPrefix(res.Header.Get("Content-Type"), runtime.ContentTypeJSON) || json.Unmarshal(body, p) != nil || p.Kind == "" {
		return nil, errors.New("it is no list in JSON")
	}
	return p, nil
}
