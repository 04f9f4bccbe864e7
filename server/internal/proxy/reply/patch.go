package reply

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	strictjson "sigs.k8s.io/json"

	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// checkPatch refuses a JSON patch that reads. Its "test" tells a value by its outcome, and "copy"
// and "move" can put one into a field that shows, or that decides whether the object is valid.
func checkPatch(v *access.Verdict, out *http.Request) error {
	if !strings.Contains(strings.ToLower(strings.Join(out.Header["Content-Type"], ",")), "json-patch") {
		return nil
	}
	body, err := call.JudgedWrite().ReadRequest(out)
	if err != nil {
		return err
	}
	out.Body = io.NopCloser(bytes.NewReader(body))
	var operations []struct {
		Op string `json:"op"`
	}
	// Of a repeated key, two parsers may keep different values.
	if repeated, err := strictjson.UnmarshalStrict(body, &operations, strictjson.DisallowDuplicateFields); err != nil || len(repeated) > 0 {
		return call.BadRequest("the body is not a well-formed JSON patch, or has a key twice")
	}
	for _, operation := range operations {
		if operation.Op != "add" && operation.Op != "remove" && operation.Op != "replace" {
			return call.Forbidden("this JSON patch may only add, remove and replace, since test, copy and move read the object. %s",
				whyWithheld(v))
		}
	}
	return nil
}
