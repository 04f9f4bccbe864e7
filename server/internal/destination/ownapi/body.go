package ownapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// perNode is for the library's tracking of managed fields, which copies an object several times.
	perNode = 1500
	// A JSON patch can double an object, or its depth, with each copy or move.
	maxPatchCopies, maxPatchCopyBytes = 8, 64 << 10
)

// admitBody reads a call's body, and measures it before the library decodes it. Then it waits for the caller's turn to
// compute, which lasts until done.
func admitBody(c *call.Call) (done func(), _ error) {
	r, ctx := c.Request, c.Context()
	limit := call.BodyLimit{What: "a request to the gateway's own API", Size: shape.ForOwnAPI(c.Info.Resource), PerNode: perNode}
	if c.Info.Subresource != "" {
		limit.Size = shape.ForOwnAPI("")
	}
	var body []byte
	var err error
	if r.ContentLength != 0 {
		if body, err = limit.Read(ctx, r.Body, r.ContentLength); err != nil {
			return nil, err
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	if done, err = budget.Turn(ctx); err != nil {
		return nil, err
	}
	contentType := r.Header.Get("Content-Type")
	if err = limit.Check(ctx, body, contentType); err == nil && strings.Contains(contentType, "json-patch") {
		err = checkPatch(body)
	}
	if err != nil {
		done()
		return nil, err
	}
	c.WeighReply()
	return done, nil
}

func checkPatch(body []byte) error {
	// As the library reads it, and not as a struct would: keys in another case are other keys.
	var operations []map[string]json.RawMessage
	_ = json.Unmarshal(body, &operations) // The library says what is wrong with it.
	copies := 0
	for _, operation := range operations {
		var kind string
		if json.Unmarshal(operation["op"], &kind) == nil && (kind == "copy" || kind == "move") {
			copies++
		}
	}
	if copies > maxPatchCopies {
		return apierrors.NewRequestEntityTooLargeError(
			fmt.Sprintf("a JSON patch at the gateway's own API may copy or move at most %d values", maxPatchCopies))
	}
	return nil
}
