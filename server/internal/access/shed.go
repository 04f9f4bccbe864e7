package access

import (
	"fmt"

	"k8s.io/apiserver/pkg/authentication/user"
)

// Shed words a deny rule or a recording rule that binds someone as they were and not as they would be, or is empty.
func (r *Rules) Shed(was, wouldBe *user.DefaultInfo) string {
	if name := r.Deny.Shed(was, wouldBe); name != "" {
		return fmt.Sprintf("the deny rule %q", name)
	}
	for i, rule := range r.Recording() {
		if selects(&rule, was) && !selects(&rule, wouldBe) {
			return fmt.Sprintf("the gateway's recording.rules[%d]", i)
		}
	}
	return ""
}
