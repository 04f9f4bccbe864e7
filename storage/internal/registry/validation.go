package registry

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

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
