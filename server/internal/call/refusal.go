package call

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// StatusClientLeft is nginx's code for a request that its client gave up.
const StatusClientLeft = 499

// Refusal returns an error whose message is safe to show to the client. Any other
// error is shown as a bare 500.
func Refusal(code int32, reason metav1.StatusReason, format string, args ...any) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...),
	}}
}

// BadRequest is a refusal with code 400.
func BadRequest(format string, args ...any) error {
	return Refusal(http.StatusBadRequest, metav1.StatusReasonBadRequest, format, args...)
}

// Forbidden is a refusal with code 403.
func Forbidden(format string, args ...any) error {
	return Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, format, args...)
}

// NotFound is a refusal with code 404.
func NotFound(format string, args ...any) error {
	return Refusal(http.StatusNotFound, metav1.StatusReasonNotFound, format, args...)
}

// Unavailable is a refusal with code 503.
func Unavailable(format string, args ...any) error {
	return Refusal(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, format, args...)
}

// Refuse answers the call with a Status, unless its response has begun. It returns
// that Status.
func (c *Call) Refuse(err error) *metav1.Status {
	if late, ok := errors.AsType[access.LateRefusal](err); ok {
		c.overruled = late.Verdict
	}
	w := c.Writer()
	var refusal *apierrors.StatusError
	switch {
	case errors.As(context.Cause(c.Context()), &refusal):
		// Whatever failed did so because the call was ended. Its deadlines make an
		// HTTP/1 connection useless.
		if c.Request.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
	case errors.As(err, &refusal):
	case c.Context().Err() != nil:
		// Nobody reads this; it is for the audit log.
		refusal = Refusal(StatusClientLeft, metav1.StatusReasonUnknown, "the client left before the answer")
	default:
		refusal = Refusal(http.StatusInternalServerError, metav1.StatusReasonInternalError, "the gateway failed; its log has the cause")
	}
	status := refusal.ErrStatus
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	status.Message = identity.Redact(status.Message)
	if c.Status() != 0 {
		return &status
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if status.Code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="gatehouse"`)
	}
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // It fails only if the client has gone.
	return &status
}
