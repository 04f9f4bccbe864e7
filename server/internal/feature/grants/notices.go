package grants

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/server/internal/observe/notices"
)

// announce tells the audit log, the log and the webhook of a step.
func (s *Service) announce(ctx context.Context, g *v1.Grant) {
	for key, value := range notesOf(g) {
		auditnote.Add(ctx, key, value)
	}
	g = g.DeepCopy()
	s.describeQuorum(ctx, g)
	text := sentence(g)
	hideGroups(g)
	g.Status.Rules, g.Status.Actions, g.Labels, g.Annotations = nil, nil, nil, nil
	s.Notices.Send(notices.Notice{Text: text, Grant: g})
}

func notesOf(g *v1.Grant) map[string]string {
	return map[string]string{nameNote: g.Name, phaseNote: string(g.Status.Phase), userNote: g.Spec.User}
}

// sentence quotes what users wrote, so that none of it reads as the gateway's word.
func sentence(g *v1.Grant) string {
	what := grant.Describe(&g.Spec)
	if g.Spec.Lasting {
		what += fmt.Sprintf(", with rights that can outlast it (%s)", strings.Join(g.Status.LastingRights, ", "))
	}
	var step v1.GrantStep
	if steps := g.Status.Steps; len(steps) > 0 {
		step = steps[len(steps)-1]
	}
	text := fmt.Sprintf("%s: the grant %s to %q of %s.", g.Status.Phase, g.Name, g.Spec.User, what)
	switch {
	case g.Status.Phase == v1.GrantPending:
		return fmt.Sprintf("%q asks for %s. Reason: %s.%s To approve: gatehouse grant approve %s",
			g.Spec.User, what, identity.Quote(g.Spec.Reason), quorum.Progress(g.Status.Votes, quorum.Describe(g.Status.Needed)), g.Name)
	case g.Status.Phase == v1.GrantActive && g.Spec.OnCall:
		return fmt.Sprintf("On call: %q has activated %s, with no approver. Reason: %s. To end it: gatehouse grant revoke %s",
			g.Spec.User, what, identity.Quote(g.Spec.Reason), g.Name)
	case g.Status.Phase == v1.GrantActive:
		text += fmt.Sprintf(" Approved by %s until %s.",
			cmp.Or(quorum.Voters(g.Status.Votes), strconv.Quote(step.By)), g.Status.ExpiresAt.UTC().Format(time.RFC3339))
	case step.By != "":
		text += fmt.Sprintf(" By %q.", step.By)
	}
	if step.Comment != "" {
		text += fmt.Sprintf(" Comment: %s.", identity.Quote(step.Comment))
	}
	return text
}
