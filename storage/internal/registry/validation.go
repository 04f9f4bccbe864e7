package registry

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

// validateRemark checks optional text that is shown to people.
func validateRemark(path *field.Path, text string) field.ErrorList {
	const most = 256
	if len(text) > most {
		return field.ErrorList{field.TooLong(path, "", most)}
	}
	if text == "" {
		return nil
	}
	return rbaccheck.Text(path, text)
}
