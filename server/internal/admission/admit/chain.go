// Package admit is the stage after authorization: an ordered list of hooks on
// k8s.io/apiserver's admission interfaces.
//
// It trusts the hooks to refuse what they should. It tells from a request's path and
// caller alone whether any of them cares, so that other requests cost nothing more. On
// the own API neither the administrator nor the gateway's own parts are held up by one.
package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/warning"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/observe/telemetry"
)

// Hook is one entry of the list.
type Hook struct {
	Name string
	// Plugin validates, and on the own API may mutate too.
	Plugin admission.Interface
	// Selects must be quick, and must not underrate.
	Selects func(Request) Interest
	// BindsAdmin is for a hook that itself sees to it that the administrator gets back in.
	BindsAdmin bool
	// MutatesLast is for a hook whose changes no other may undo.
	MutatesLast bool
	// Discreet is for a hook that itself heeds MayQuoteObject. Any other is silenced where that is false.
	Discreet bool
}

// Chain is the hooks in their order. All that mutate run before any that validates.
type Chain struct{ hooks []Hook }

// Arrange puts the named hooks in order; with nil it takes all as they come.
func Arrange(names []string, available []Hook) (*Chain, error) {
	var known []string
	for _, hook := range available {
		if hook.Name == "" || slices.Contains(known, hook.Name) {
			return nil, fmt.Errorf("the name %q of an admission hook is empty or taken", hook.Name)
		}
		known = append(known, hook.Name)
	}
	if names == nil {
		return &Chain{available}, nil
	}
	c := &Chain{}
	for i, name := range names {
		at := slices.Index(known, name)
		if at < 0 || slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("admission.hooks: %q is unknown or repeated; this program's hooks are %q", name, known)
		}
		c.hooks = append(c.hooks, available[at])
	}
	return c, nil
}

// Has reports whether a hook is in the list.
func (c *Chain) Has(name string) bool {
	return slices.ContainsFunc(c.hooks, func(hook Hook) bool { return hook.Name == name })
}

// Selects returns the most that any hook makes of a request.
func (c *Chain) Selects(r Request) (interest Interest) {
	if r.isReview() {
		return None
	}
	for i := range c.hooks {
		if hook := &c.hooks[i]; hook.Plugin.Handles(r.Operation) && !hook.exempts(r) {
			interest = max(interest, hook.Selects(r))
		}
	}
	return interest
}

func (h *Hook) exempts(r Request) bool {
	credential := &r.Caller.Credential
	return r.Cluster == routes.OwnAPIName &&
		(credential.Kind == identity.Loopback || credential.BreakGlass && r.Caller.Impersonator == nil && !h.BindsAdmin)
}

// Handles leaves the choice to each hook.
func (*Chain) Handles(admission.Operation) bool { return true }

// Admit runs the hooks that mutate.
func (c *Chain) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	for _, last := range []bool{false, true} {
		err := c.each(ctx, a, func(ctx context.Context, hook *Hook, a admission.Attributes) error {
			if mutating, ok := hook.Plugin.(admission.MutationInterface); ok && hook.MutatesLast == last {
				return telemetry.Span(ctx, "admit "+hook.Name, func() error { return mutating.Admit(ctx, a, o) })
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Validate runs the hooks that validate.
func (c *Chain) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return c.each(ctx, a, func(ctx context.Context, hook *Hook, a admission.Attributes) error {
		if validating, ok := hook.Plugin.(admission.ValidationInterface); ok {
			return telemetry.Span(ctx, "admit "+hook.Name, func() error { return validating.Validate(ctx, a, o) })
		}
		return nil
	})
}

func (c *Chain) each(ctx context.Context, a admission.Attributes, run func(context.Context, *Hook, admission.Attributes) error) error {
	r, err := RequestOf(ctx, a)
	// The own API's one CONNECT reads a recording.
	if err != nil || r.isReview() || r.Operation == admission.Connect && r.Cluster == routes.OwnAPIName {
		return err
	}
	for i := range c.hooks {
		switch hook := &c.hooks[i]; {
		case !hook.Plugin.Handles(r.Operation) || hook.Selects(r) == None:
		case hook.exempts(r):
			warning.AddWarning(ctx, "",
				fmt.Sprintf("the admission hook %s was skipped: on the gateway's own API none holds up %s", hook.Name, identity.Admin))
		case !hook.Discreet && !MayQuoteObject(ctx):
			if run(warning.WithWarningRecorder(ctx, noWarnings{}), hook, annotationRecorder{a, ctx}) != nil {
				return asStatus(r, a, hook.Name, errors.New(WithheldWords))
			}
		default:
			if err := run(ctx, hook, annotationRecorder{a, ctx}); err != nil {
				return asStatus(r, a, hook.Name, err)
			}
		}
	}
	return nil
}

func asStatus(r Request, a admission.Attributes, hook string, err error) error {
	if refusal := (*apierrors.StatusError)(nil); errors.As(err, &refusal) && refusal.ErrStatus.Code >= 400 {
		return refusal
	}
	return Refuse(r, a, fmt.Sprintf("the admission hook %q refuses it: %v", hook, err))
}

type noWarnings struct{}

func (noWarnings) AddWarning(string, string) {}

// annotationRecorder passes a hook's annotations to the gateway's audit log.
type annotationRecorder struct {
	admission.Attributes
	ctx context.Context
}

func (n annotationRecorder) AddAnnotation(key, value string) error {
	return n.AddAnnotationWithLevel(key, value, auditinternal.LevelMetadata)
}

// AddAnnotationWithLevel drops what is meant only for events with bodies: it may hold part of one.
func (n annotationRecorder) AddAnnotationWithLevel(key, value string, level auditinternal.Level) error {
	err := n.Attributes.AddAnnotationWithLevel(key, value, level)
	if err == nil && level == auditinternal.LevelMetadata {
		auditnote.Add(n.ctx, key, value)
	}
	return err
}
