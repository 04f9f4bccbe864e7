package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// DryRunAs creates an object as a caller in a dry run, past all that the real request would meet:
// the gateway's authorization and admission, and then the cluster's.
func (c *Cluster) DryRunAs(ctx context.Context, caller *identity.Caller, path string, object []byte) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, path+"?dryRun=All", bytes.NewReader(object))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	info, err := sanitize.NewParser().Parse(r)
	if err != nil {
		return err
	}
	asked := &access.Request{Caller: caller, Target: c.policy.Target, Action: access.KubernetesAction(r, info), Purpose: access.Send}
	if asker := call.From(ctx); asker != nil {
		asked.Context = asker.Access.Context
	}
	verdict, err := c.policy.Decide(ctx, asked)
	if err != nil || !verdict.Allowed {
		return cmp.Or(err, verdict.Forbidden())
	}
	res, err := c.relay.Send(&verdict, r)
	if err != nil {
		return err
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode == http.StatusCreated {
		return nil
	}
	const longestStatus = 256 << 10
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(res.Body, longestStatus)).Decode(&status) != nil || status.Message == "" {
		return call.Unavailable("%s answered %d", c.policy.Target, res.StatusCode)
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// ReadObject gets an object as the admission component, or nil if there is none. Its error is a refusal for the client.
func (c *Cluster) ReadObject(ctx context.Context, path string) (*unstructured.Unstructured, error) {
	return c.admission.Read(ctx, path)
}
