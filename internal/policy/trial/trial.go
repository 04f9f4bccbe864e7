// Package trial reports the deny rules that would have refused a request, but are in the mode
// Warn or Audit. It trusts stored rules, and changes no decision.
package trial

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
)

// Report names the rules in the request's audit event, and warns its client of those in the mode Warn.
func Report(ctx context.Context, rules []*v1.DenyRule) {
	for _, rule := range rules {
		auditnote.Add(ctx, auditnote.WouldDeny, rule.Name)
		if rule.Spec.Mode == v1.ModeWarn {
			text := fmt.Sprintf("the deny rule %q would refuse this: %s", rule.Name, rule.Spec.Message)
			warning.AddWarning(ctx, "", strings.TrimSuffix(text, ": "))
		}
	}
}
