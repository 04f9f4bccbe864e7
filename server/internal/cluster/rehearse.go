package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/sanitize"
)

// Rehearse creates an object as a caller in a dry run, past all that the real request would meet:
// the gateway's authorization and admission, and then the cluster's.
func (c *Cluster) Rehearse(ctx context.Context, caller *identity.Caller, path string, object []byte) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, path+"?dryRun=All", bytes.NewReader(object))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	w := &answer{header: http.Header{}}
	in := call.New(w, r)
	defer in.Finish()
	in.Destination, in.Caller, in.Cluster, in.Where = c, caller, c.Config.Name, fmt.Sprintf("cluster %q", c.Config.Name)
	if asker := call.From(ctx); asker != nil {
		in.Client = asker.Client
	}
	if in.Info, err = sanitize.NewParser().Parse(r); err != nil {
		return err
	}
	question := in.Question()
	if in.Decision, err = c.Decide(ctx, caller, &question); err != nil {
		return err
	} else if !in.Decision.Allowed {
		return in.Forbidding(&question.AttributesRecord, in.Decision)
	}
	if err := c.Serve(in); err != nil || in.Status() == http.StatusCreated {
		return err
	}
	var status metav1.Status
	if json.Unmarshal(w.body, &status) != nil || status.Message == "" {
		return call.Unavailable("%s answered %d", in.Where, in.Status())
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// answer keeps the start of a response.
type answer struct {
	header http.Header
	body   []byte
}

func (a *answer) Header() http.Header { return a.header }
func (*answer) WriteHeader(int)       {}

func (a *answer) Write(data []byte) (int, error) {
	const most = 256 << 10
	a.body = append(a.body, data[:min(len(data), most-len(a.body))]...)
	return len(data), nil
}
