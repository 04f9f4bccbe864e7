// Package finding is the result of one of the doctor's checks. It trusts its callers to
// put no secret into one.
package finding

import "fmt"

// Result is how a check ended.
type Result string

// The results.
const (
	Passed  Result = "ok"
	Warning Result = "warning"
	Failed  Result = "failed"
)

// Finding is one check. Any but a passed one has a cure.
type Finding struct {
	// Check names what was looked at.
	Check  string `json:"check"`
	Result Result `json:"result"`
	Detail string `json:"detail"`
	Cure   string `json:"cure,omitempty"`
}

// Pass returns a finding that needs no cure.
func Pass(check, format string, args ...any) Finding {
	return Finding{Check: check, Result: Passed, Detail: fmt.Sprintf(format, args...)}
}

// Warn returns a finding about something that works so far.
func Warn(check, detail, cure string) Finding { return Finding{check, Warning, detail, cure} }

// Fail returns a finding about something that does not work.
func Fail(check, detail, cure string) Finding { return Finding{check, Failed, detail, cure} }
