// Package condition holds a deny rule's "unless" against when a request is made, and from where.
//
// It trusts the clock, and the address that it is given. A condition that cannot be read is never
// met, and an address that is not known is in no network. It checks and words the conditions about
// people too, but package authz applies those.
package condition

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
)

// Set is the conditions of one rule, all of which must be met. It is nil for a rule that has none, and is then never met.
type Set struct {
	networks []netip.Prefix
	hours    *schedule
	// PasskeyWithin is zero, and Approvers nil, for a rule that does not ask for them.
	PasskeyWithin time.Duration
	Approvers     []v1.Approvers
	// invalid is set if a stored condition cannot be read.
	invalid bool
}

// Compile takes nil for a rule without conditions.
func Compile(written *v1.Conditions) *Set {
	if written == nil {
		return nil
	}
	set, errs := parse(nil, written)
	set.invalid = len(errs) > 0
	return set
}

// Validate also refuses what is always met. written may be nil.
func Validate(path *field.Path, written *v1.Conditions) field.ErrorList {
	if written == nil {
		return nil
	}
	set, errs := parse(path, written)
	if len(errs) > 0 {
		return errs
	}
	if slices.ContainsFunc([]string{"0.0.0.0/0", "::/0"},
		func(all string) bool { return cover(set.networks, netip.MustParsePrefix(all)) }) {
		errs = append(errs, field.Forbidden(path.Child("networks"), "they hold every address, so this condition is always met"))
	}
	if set.hours != nil && set.hours.spanAt(time.Now()).end.IsZero() {
		errs = append(errs, field.Forbidden(path.Child("hours"), "they fill the whole week, so this condition is always met"))
	}
	return errs
}

func parse(path *field.Path, written *v1.Conditions) (set *Set, errs field.ErrorList) {
	set = &Set{}
	if written.Networks == nil && written.Hours == nil && written.PasskeyWithin == nil && written.Approvers == nil {
		return set, field.ErrorList{field.Required(path,
			"list networks, hours, passkeyWithin or approvers; for a rule that never yields, leave unless out")}
	}
	if written.Networks != nil {
		set.networks, errs = parseNetworks(path.Child("networks"), written.Networks)
	}
	if written.Hours != nil {
		hours, more := parseHours(path.Child("hours"), written.Hours)
		set.hours, errs = hours, append(errs, more...)
	}
	if written.PasskeyWithin != nil {
		set.PasskeyWithin = written.PasskeyWithin.Duration
		errs = append(errs, ValidatePasskeyWithin(path.Child("passkeyWithin"), written.PasskeyWithin)...)
	}
	if written.Approvers != nil {
		set.Approvers = written.Approvers
		errs = append(errs, quorum.Validate(path.Child("approvers"), written.Approvers)...)
	}
	return set, errs
}

// LongestTouch is the highest passkeyWithin, and so how long a touch is remembered.
const LongestTouch = 24 * time.Hour

// ValidatePasskeyWithin takes nil for none.
func ValidatePasskeyWithin(path *field.Path, within *metav1.Duration) field.ErrorList {
	if within != nil && (within.Duration < time.Second || within.Duration > LongestTouch) {
		return field.ErrorList{field.Invalid(path, within.Duration.String(), "must be between 1s and 24h")}
	}
	return nil
}

func checkLength(path *field.Path, length, most int) field.ErrorList {
	switch {
	case length == 0:
		return field.ErrorList{field.Required(path, "an empty list is never met; leave it out, or fill it")}
	case length > most:
		return field.ErrorList{field.TooMany(path, length, most)}
	}
	return nil
}

// Met reports whether a request meets the networks and the hours.
func (s *Set) Met(at time.Time, client netip.Addr) bool {
	return s != nil && !s.invalid && s.inNetworks(client) && (s.hours == nil || s.hours.open(at))
}

func (s *Set) inNetworks(client netip.Addr) bool {
	client = client.Unmap().WithZone("")
	return s.networks == nil || slices.ContainsFunc(s.networks, func(p netip.Prefix) bool { return p.Contains(client) })
}

// NextChange returns when the hours next begin or end, or zero if they never do.
func (s *Set) NextChange(at time.Time) time.Time {
	if s == nil || s.invalid || s.hours == nil {
		return time.Time{}
	}
	return s.hours.spanAt(at).end
}

// Unmet says which of the networks and the hours a request fails, if any.
func (s *Set) Unmet(at time.Time, client netip.Addr) string {
	switch {
	case s == nil:
		return ""
	case s.invalid:
		return "its conditions cannot be read"
	}
	var failed []string
	if !client.IsValid() && !s.inNetworks(client) {
		failed = append(failed, "it yields only "+s.describeNetworks()+", and the request's address is not known")
	} else if !s.inNetworks(client) {
		failed = append(failed, fmt.Sprintf("it yields only %s, and the request comes from %s", s.describeNetworks(), client.Unmap()))
	}
	if s.hours != nil && !s.hours.open(at) {
		failed = append(failed, fmt.Sprintf("it yields only in the hours %s, which next begin on %s", s.hours,
			s.hours.describeBeginning(at)))
	}
	return strings.Join(failed, "; ")
}

// String words the conditions as what follows "only when".
func (s *Set) String() string {
	var parts []string
	if s.networks != nil {
		parts = append(parts, "the request comes "+s.describeNetworks())
	}
	if s.hours != nil {
		parts = append(parts, "it is "+s.hours.String())
	}
	if s.PasskeyWithin > 0 {
		parts = append(parts, fmt.Sprintf("a passkey was touched within %s", s.PasskeyWithin))
	}
	if s.Approvers != nil {
		parts = append(parts, "the request is approved by "+quorum.Describe(s.Approvers))
	}
	return strings.Join(parts, " and ")
}

// shortList keeps a message readable however long a rule's lists are.
func shortList[T fmt.Stringer](all []T) string {
	const most = 5
	var texts []string
	for _, one := range all[:min(len(all), most)] {
		texts = append(texts, one.String())
	}
	if len(all) > most {
		texts = append(texts, fmt.Sprint(len(all)-most, " more"))
	}
	return strings.Join(texts, " or ")
}
