package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/internal/auditchain"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
)

func withQuery(request *rest.Request, query url.Values) *rest.Request {
	for name := range query {
		if query.Get(name) != "" {
			request.Param(name, query.Get(name))
		}
	}
	return request
}

// SearchHistory calls each with every page of a search, until it has had limit rows; zero is no limit. more is set if there may be others.
func (c *Client) SearchHistory(ctx context.Context, query url.Values, limit int, each func(historyapi.Page) error) (more bool, _ error) {
	query = maps.Clone(query)
	for found := 0; ; {
		size := historyapi.MaxPage
		if limit > 0 {
			size = min(size, limit-found)
		}
		query.Set("limit", strconv.Itoa(size))
		page, err := fetchJSON[historyapi.Page](ctx, withQuery(c.rest.Get().AbsPath(historyapi.Search), query))
		if err == nil {
			err = each(page)
		}
		found += len(page.Items)
		if err != nil || page.Continue == "" || limit > 0 && found >= limit {
			return page.Continue != "", err
		}
		query.Set("continue", page.Continue)
	}
}

// untimed is for an answer that takes as long as it is large.
func (c *Client) untimed() (*rest.RESTClient, error) {
	config := rest.CopyConfig(c.config)
	config.Timeout = 0
	client, err := (&Client{config: config}).complete()
	if err != nil {
		return nil, err
	}
	return client.rest, nil
}

// eachLine reads an answer until each says that a line was the last. body is nil for a GET.
func (c *Client) eachLine(ctx context.Context, path string, query url.Values, body []byte, each func([]byte) (last bool, _ error)) error {
	client, err := c.untimed()
	if err != nil {
		return err
	}
	request := client.Get()
	if body != nil {
		request = client.Post().Body(body).SetHeader("Content-Type", "application/json")
	}
	stream, err := withQuery(request.AbsPath(path), query).Stream(ctx)
	if err != nil {
		return withoutURL(err)
	}
	defer func() { _ = stream.Close() }()
	lines := auditchain.Lines(stream)
	for lines.Scan() {
		var failure historyapi.Message
		if bytes.HasPrefix(lines.Bytes(), []byte(`{"error":`)) && json.Unmarshal(lines.Bytes(), &failure) == nil {
			return errors.New(failure.Error)
		}
		if last, err := each(lines.Bytes()); last || err != nil {
			return err
		}
	}
	return errors.Join(errors.New("the gateway broke off its answer; its log has the cause"), lines.Err())
}

// Progress is told how many events have been handled, of about how many.
type Progress func(done, total int64)

// ExportHistory returns how many events it has written.
func (c *Client) ExportHistory(ctx context.Context, query url.Values, to io.Writer, progress Progress) (events int64, _ error) {
	var total int64
	err := c.eachLine(ctx, historyapi.Export, query, nil, func(line []byte) (last bool, _ error) {
		if auditchain.IsCheckpoint(line) {
			stated, _ := auditchain.Peek(line) // What is damaged is for the verifier to find.
			total, last = max(total, stated.About), stated.Type == auditchain.End
			progress(events, max(events, total))
		} else {
			events++
		}
		_, err := fmt.Fprintf(to, "%s\n", line)
		return last, err
	})
	return events, err
}

// follow returns an answer's last message, and the rights before it.
func (c *Client) follow(
	ctx context.Context, path string, query url.Values, body []byte, progress Progress,
) (last historyapi.Message, rights []historyapi.Right, _ error) {
	err := c.eachLine(ctx, path, query, body, func(line []byte) (bool, error) {
		last = historyapi.Message{}
		err := json.Unmarshal(line, &last)
		if last.Progress != nil {
			progress(last.Progress.Done, last.Progress.Total)
		} else if last.Access != nil {
			rights = append(rights, *last.Access)
		}
		return last.Forecast != nil || last.Report != nil, err
	})
	return last, rights, err
}

// Simulate decides past requests again. Roles and bindings are by default for the context's cluster.
func (c *Client) Simulate(ctx context.Context, proposal historyapi.Proposal, progress Progress) (*historyapi.Forecast, error) {
	proposal.RBACCluster = c.Cluster(proposal.Cluster)
	body, err := json.Marshal(proposal)
	if err != nil {
		return nil, err
	}
	last, _, err := c.follow(ctx, historyapi.Simulation, nil, body, progress)
	return last.Forecast, err
}

// AccessReport returns the rights, by their users.
func (c *Client) AccessReport(ctx context.Context, query url.Values, progress Progress) (*historyapi.Report, []historyapi.Right, error) {
	last, rights, err := c.follow(ctx, historyapi.Access, query, nil, progress)
	// Those of nobody known come last.
	slices.SortStableFunc(rights, func(a, b historyapi.Right) int {
		order := func(r historyapi.Right) string { return fmt.Sprint(r.User == "" || identity.IsSystem(r.User), r.User) }
		return strings.Compare(order(a), order(b))
	})
	return last.Report, rights, err
}
