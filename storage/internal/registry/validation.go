package registry

import (
	"fmt"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// validateDisplayText checks optional text that is shown to people.
func (r *Registry) validateDisplayText(path *field.Path, text string) field.ErrorList {
	const maxCharacters = 256
	if utf8.RuneCountInString(text) > maxCharacters {
		return field.ErrorList{field.TooLongCharacters(path, "", maxCharacters)}
	}
	if err := identity.CheckDisplayText(text); err != nil && text != "" {
		return field.ErrorList{field.Invalid(path, text, err.Error())}
	}
	if text != "" && !fitsFormat1(text, maxCharacters) {
		return r.needFormat2(path, text, ". Until then it may have 256 bytes, and no padding or invisible character")
	}
	return nil
}

// fitsFormat1 reports whether the first release takes a text. It cannot change an object that holds any other, not even to revoke it.
func fitsFormat1(text string, maxBytes int) bool {
	return len(text) <= maxBytes && identity.CheckText(text) == nil && !strings.ContainsFunc(text, identity.IsJoiner)
}

// needFormat2 refuses a value unless the store has that format.
func (r *Registry) needFormat2(path *field.Path, value, meanwhile string) field.ErrorList {
	if r.options.Client.Format() >= 2 {
		return nil
	}
	return field.ErrorList{field.Invalid(path, identity.Excerpt(value, 300),
		"needs a store of format 2, and this one has format 1; stop the gateways, and run `gatehouse store upgrade`"+meanwhile)}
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
