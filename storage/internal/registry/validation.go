package registry

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

// validateDisplayText checks optional text that is shown to people.
func validateDisplayText(path *field.Path, text string) field.ErrorList {
	const maxBytes = 256
	if len(text) > maxBytes {
		return field.ErrorList{field.TooLong(path, "", maxBytes)}
	}
	if text == "" {
		return nil
	}
	return rbaccheck.Text(path, text)
}

// maxErrors is how many of an object's faults a refusal names. The library takes time by the square of their number.
const maxErrors = 10

// invalid is the refusal of an object with faults.
func invalid(kind schema.GroupKind, name string, errs field.ErrorList) error {
	refusal := apierrors.NewInvalid(kind, identity.Redact(name), errs[:min(len(errs), maxErrors)])
	if len(errs) > maxErrors {
		refusal.ErrStatus.Message += fmt.Sprintf("; these are only the first %d faults", maxErrors)
	}
	return refusal
}
