package call

import (
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// MaxBody is an API server's own limit.
const MaxBody = 3 << 20

// TooLarge refuses a body of more than MaxBody.
func TooLarge() error {
	return apierrors.NewRequestEntityTooLargeError("a write that the gateway judges may have 3 MiB, with any YAML aliases expanded")
}

// ReadBody reads the body of a write that the gateway must look into.
func ReadBody(r *http.Request) ([]byte, error) {
	if r.Body == nil {
		return nil, nil
	}
	if r.ContentLength > MaxBody {
		return nil, TooLarge()
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, MaxBody+1))
	if err != nil {
		return nil, BadRequest("the request's body could not be read to its end")
	}
	if len(body) > MaxBody {
		return nil, TooLarge()
	}
	return body, nil
}
