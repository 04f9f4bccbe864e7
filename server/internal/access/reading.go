package access

import (
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// checkReading keeps a write from showing what its caller may not read. A cluster answers a write
// with the whole object, and quotes it in errors.
//
// Only a scope or a deny rule counts. A role that gives a write without the read keeps the meaning
// that it has in Kubernetes.
func (p *Policy) checkReading(v *Verdict) error {
	if !v.Effects.Has(effect.Creates | effect.Updates | effect.Deletes) {
		return nil
	}
	var deciding *Check
	for _, read := range effect.ReadsLikeReply(v.Request.Action.Attributes()) {
		if p.Catalog.StoresNothing(read.APIGroup, read.Resource) {
			return nil
		}
		check := Check{Action: ActionOf(read)}
		var err error
		if check.Decision, err = p.check(v.RunAs.Caller, &check.Action); err != nil {
			return err
		}
		// Without the right to read, the reply would otherwise be whole.
		if redaction, redacts := p.redaction(v.RunAs.Caller, &check.Action); redacts {
			check.Decision = redaction
		} else {
			check.Decision = check.WithNotices(redaction)
		}
		switch {
		case check.Allowed && len(check.Notices) == 0:
			return nil
		case deciding != nil && deciding.Allowed:
			// A read that only a trial would refuse still shows the object.
		case check.Allowed, check.Limited(), deciding == nil && len(check.Notices) > 0:
			deciding = &check
		}
	}
	if deciding != nil {
		v.Must.Read = &Verdict{Allowed: !deciding.Limited(), Request: v.Request, Checks: []Check{*deciding}, RunAs: v.RunAs}
	}
	return nil
}
