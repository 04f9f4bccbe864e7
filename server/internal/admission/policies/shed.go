package policies

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Shed words an enforcing policy that judges someone as they were and not as they would be, or is empty.
func (s *Set) Shed(was, wouldBe *user.DefaultInfo) string {
	for _, p := range s.all() {
		if p.onTrial() || !p.appliesTo(was) {
			continue
		}
		testsForDropped := func(group string) bool {
			return p.spellsOut("groups", group) && !slices.Contains(wouldBe.Groups, group)
		}
		if !p.appliesTo(wouldBe) || slices.ContainsFunc(was.Groups, testsForDropped) {
			return fmt.Sprintf("the admission policy %q", p.Name)
		}
	}
	return ""
}

// spellsOut reports whether one of a policy's expressions reads a field, and has a value as a literal.
func (p *policy) spellsOut(field, value string) bool {
	return slices.ContainsFunc(p.Spec.Validations, func(v v1.Validation) bool {
		return strings.Contains(v.Expression, field) &&
			(strings.Contains(v.Expression, `"`+value+`"`) || strings.Contains(v.Expression, "'"+value+"'"))
	})
}
