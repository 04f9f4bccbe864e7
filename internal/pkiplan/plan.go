package pkiplan

import (
	"fmt"
	"slices"

	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// Options says which host a plan is for.
type Options struct {
	// HostRoles are the host's. An item that is limited to others is skipped.
	HostRoles []string
	// UsersRoot, if set, is the root of an image, in whose etc/passwd owners are found and made.
	UsersRoot string
	// Unattended is for a server that must start. It takes the files as they are mounted, links
	// and modes included, and a rotation at the step that it has reached; and it replaces a
	// certificate that cannot be used, and its key. It replaces no CA either.
	Unattended bool
}

type planner struct {
	Options
	plan    *reconcile.Plan
	signers map[string]*signer
	wanted  []wanted
	owners  owners
}

// Plan compares a completed declaration with the files. It writes nothing.
func Plan(s *Spec, options Options) (*reconcile.Plan, error) {
	if err := checkRoles(s, options.HostRoles); err != nil {
		return nil, err
	}
	p := &planner{Options: options, plan: &reconcile.Plan{}, signers: map[string]*signer{}, owners: owners{root: options.UsersRoot}}
	each := func(key string, place Place, plan func() error) {
		if !p.isHere(place) {
			p.plan.Changes = append(p.plan.Changes, reconcile.Change{
				Action: reconcile.Skip, Item: key, Target: place.Dir, Reasons: []string{fmt.Sprintf("it is for the host roles %q", place.HostRoles)},
			})
		} else if err := plan(); err != nil {
			p.plan.Refuse(key, err)
		}
	}
	// What is trusted is written before what it signs.
	for i := range s.Authorities {
		a := &s.Authorities[i]
		each(a.key(), a.Place, func() error { return p.authority(a) })
		for _, place := range a.Copies {
			each("a copy of "+a.key(), place, func() error { return p.copy(a, place) })
		}
	}
	for i := range s.Servers {
		each(s.Servers[i].key(), s.Servers[i].Place, func() error { return p.server(&s.Servers[i]) })
	}
	for i := range s.Clients {
		each(s.Clients[i].key(), s.Clients[i].Place, func() error { return p.client(&s.Clients[i]) })
	}
	p.planOwners()
	p.planFolders()
	p.planFiles()
	return p.plan, p.plan.Err()
}

func (p *planner) isHere(place Place) bool {
	return len(place.HostRoles) == 0 || slices.ContainsFunc(place.HostRoles, func(role string) bool { return slices.Contains(p.HostRoles, role) })
}

// checkRoles finds a misspelt role, which would skip the items that were meant.
func checkRoles(s *Spec, given []string) error {
	var known []string
	for _, a := range s.Authorities {
		known = append(known, a.HostRoles...)
		for _, place := range a.Copies {
			known = append(known, place.HostRoles...)
		}
	}
	for _, server := range s.Servers {
		known = append(known, server.HostRoles...)
	}
	for _, client := range s.Clients {
		known = append(known, client.HostRoles...)
	}
	for _, role := range given {
		if !slices.Contains(known, role) {
			return fmt.Errorf("no item is limited to the host role %q; the declaration's roles are %q, and every host gets the other items", role, asSet(known))
		}
	}
	return nil
}
