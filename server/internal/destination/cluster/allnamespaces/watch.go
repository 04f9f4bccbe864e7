package allnamespaces

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/proxy/reply"
)

// initialPage is the size of the pages from which a watch's first events are made.
const initialPage = 500

// merger is one watch.
type merger struct {
	*request
	client *client
	// kind is that of the objects, for bookmarks. It is learnt from the cluster.
	kind metav1.TypeMeta

	mu sync.Mutex
	// reached has for each namespace the version up to which all its events have been sent. sent is the highest version
	// of any event, and told that of the last bookmark.
	reached    []uint64
	sent, told uint64
}

func (r *request) serveWatch() error {
	r.call.OnRecheck(func(v *access.Verdict) error {
		// 410 makes an informer list again, and so forget what the caller has lost. A plain end would not.
		if v.View != access.Namespaces && !v.LeftToCluster() || digest(r.Policy.Parts(v)) != r.set {
			return expired()
		}
		return nil
	})
	if err := cmp.Or(r.call.Allowance.TakeStreams(len(r.parts)), budget.Take(r.call.Context(), len(r.parts)*perRequest)); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(r.call.Context())
	defer stop()
	m := &merger{request: r, client: &client{call: r.call, answer: r.answer, gone: stop}}
	version, err := m.begin(ctx)
	if err == nil {
		err = m.follow(ctx, version)
	}
	return m.client.end(err)
}

// begin sends the initial events if they are wanted, and returns the cluster's version from which the others follow.
func (m *merger) begin(ctx context.Context) (string, error) {
	asked, streaming := m.options.ResourceVersion, m.options.SendInitialEvents
	isFresh := asked == "" || asked == "0"
	wantsObjects := streaming == nil && isFresh || streaming != nil && *streaming
	if !wantsObjects && !isFresh {
		return m.clustersVersion(asked)
	}
	var version string
	for at := (&place{}); at != nil; {
		giveBack := budget.Scope(ctx)
		found, next, err := m.list(ctx, at, map[bool]int64{true: initialPage, false: 1}[wantsObjects])
		if err != nil {
			return "", err
		}
		at, version = next, found.Metadata.ResourceVersion
		m.kind = metav1.TypeMeta{APIVersion: found.APIVersion, Kind: strings.TrimSuffix(found.Kind, "List")}
		// A custom resource's list may have a kind of any name.
		if info := m.call.Info; !strings.HasPrefix(found.APIVersion, metav1.GroupName+"/") {
			m.kind.Kind = cmp.Or(m.Policy.Catalog.KindOf(info.APIGroup, info.Resource), m.kind.Kind)
		}
		if !wantsObjects {
			break
		}
		if err := m.sendAsAdded(found); err != nil {
			return "", err
		}
		giveBack()
	}
	if streaming != nil && *streaming {
		if err := m.sendBookmark(version, map[string]string{metav1.InitialEventsAnnotationKey: "true"}); err != nil {
			return "", err
		}
	}
	if version == "" {
		return "", nil // The cluster will say that this cannot be watched.
	}
	return m.clustersVersion(version)
}

// sendAsAdded gives each object its kind, which the items of most lists lack, and each row a table of its own.
func (m *merger) sendAsAdded(found *page) error {
	for _, object := range *found.objects() {
		var text []byte
		var err error
		if found.isTable() {
			text, err = json.Marshal(page{TypeMeta: found.TypeMeta, Columns: found.Columns, Rows: []json.RawMessage{object}})
		} else {
			text, err = m.withKind(object)
		}
		if err == nil {
			err = m.client.send(watch.Added, text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) withKind(object json.RawMessage) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(object, &fields); err != nil || fields == nil {
		return nil, m.unreadable("", errors.New("an item is no object"))
	}
	if fields["kind"] != nil {
		return object, json.Unmarshal(object, &m.kind)
	}
	fields["kind"], _ = json.Marshal(m.kind.Kind)
	fields["apiVersion"], _ = json.Marshal(m.kind.APIVersion)
	return json.Marshal(fields)
}

func (m *merger) sendBookmark(version string, annotations map[string]string) error {
	text, _ := json.Marshal(metav1.PartialObjectMetadata{ // Strings cannot fail.
		TypeMeta: m.kind, ObjectMeta: metav1.ObjectMeta{ResourceVersion: version, Annotations: annotations},
	})
	return m.client.send(watch.Bookmark, text)
}

// follow watches each namespace from one version, until any of those watches ends.
func (m *merger) follow(ctx context.Context, version string) error {
	m.told, _ = strconv.ParseUint(version, 10, 64)
	m.reached = slices.Repeat([]uint64{m.told}, len(m.parts))
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version}}
	// The same for all, so that each gets its last bookmark before the first one ends.
	const usualLife = 30 * time.Minute
	query.Set("timeoutSeconds", strconv.FormatInt(cmp.Or(ptr.Deref(m.options.TimeoutSeconds, 0), int64(usualLife.Seconds())), 10))

	watching, ctx := errgroup.WithContext(ctx)
	opening, opened := make(chan struct{}, atOnce), make(chan struct{})
	var unopened sync.WaitGroup
	unopened.Add(len(m.parts))
	for i, part := range m.parts {
		watching.Go(func() error {
			opening <- struct{}{}
			res, err := m.ask(ctx, part.Namespace, maps.Clone(query))
			<-opening
			if err != nil {
				m.client.refuse(err)
				unopened.Done()
				return err
			}
			defer func() { _ = res.Body.Close() }()
			unopened.Done()
			<-opened
			return cmp.Or(reply.EachEvent(ctx, res.Body, func(event *metav1.WatchEvent) error { return m.pass(i, event) }), errEnded)
		})
	}
	unopened.Wait()
	// Only now, so that a refusal for any namespace is the answer's code.
	err := m.client.open()
	close(opened)
	if err != nil {
		m.client.gone()
	}
	return cmp.Or(err, watching.Wait())
}

// errEnded is the ordinary end of one namespace's watch.
var errEnded = errors.New("the cluster has ended a watch")

// pass sends on one namespace's event. A bookmark goes on only if the client can resume from it, and miss or repeat nothing.
func (m *merger) pass(part int, event *metav1.WatchEvent) error {
	var object struct {
		metav1.TypeMeta

		Metadata struct{ ResourceVersion string }
	}
	if err := json.Unmarshal(event.Object.Raw, &object); err != nil {
		return m.unreadable(m.parts[part].Namespace, errors.New("an event has no object"))
	}
	version, _ := strconv.ParseUint(object.Metadata.ResourceVersion, 10, 64)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch kind := watch.EventType(event.Type); kind {
	case watch.Error:
		return cmp.Or(m.client.send(kind, event.Object.Raw), errEnded)
	case watch.Bookmark:
		m.kind, m.reached[part] = object.TypeMeta, max(m.reached[part], version)
	default:
		m.sent, m.reached[part] = max(m.sent, version), max(m.reached[part], version)
		return m.client.send(kind, event.Object.Raw)
	}
	if all := slices.Min(m.reached); m.options.AllowWatchBookmarks && all >= m.sent && all > m.told {
		m.told = all
		return m.sendBookmark(m.versionFor(strconv.FormatUint(all, 10)), nil)
	}
	return nil
}
