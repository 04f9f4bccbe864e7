package pkiplan

import (
	"crypto/x509"
	"errors"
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
	plan *reconcile.Plan
	// preset is nil without one.
	preset *Kubernetes
	// refused holds the authorities whose refusal is in the plan.
	refused map[string]bool
	signers map[string]*signer
	wanted  []wanted
	owners  owners
}

// Plan compares a completed declaration with the files. It writes nothing.
func Plan(s *Spec, options Options) (*reconcile.Plan, error) {
	if err := checkRoles(s, options.HostRoles); err != nil {
		return nil, err
	}
	p := &planner{
		Options: options, plan: &reconcile.Plan{}, preset: s.Presets.Kubernetes,
		signers: map[string]*signer{}, refused: map[string]bool{}, owners: owners{root: options.UsersRoot},
	}
	// What is trusted is written before what it signs.
	for i := range s.Authorities {
		a := &s.Authorities[i]
		p.refused[a.Name] = p.item(a.key(), a.Item, "", func() error { return p.authority(a) }) != nil
		for _, place := range a.Copies {
			_ = p.item("a copy of "+a.key(), Item{Name: a.Name, Place: place}, a.Name, func() error { return p.copy(a, place) })
		}
	}
	for _, server := range s.Servers {
		_ = p.item(server.key(), server.Item, server.Authority, func() error { return p.server(&server) })
	}
	for _, client := range s.Clients {
		_ = p.item(client.key(), client.Item, client.Authority, func() error { return p.client(&client) })
	}
	p.checkFrontProxy()
	p.planOwners()
	p.planFolders()
	p.planFiles()
	return p.plan, p.plan.Err()
}

// item plans one item of an authority, or skips it. The error that it returns is in the plan.
func (p *planner) item(key string, item Item, authority string, plan func() error) (err error) {
	if p.onThisHost(item.Place) {
		err = plan()
	} else {
		err = p.checkLeftBehind(item, p.signers[authority])
		p.plan.Changes = append(p.plan.Changes, reconcile.Change{
			Action:  reconcile.Skip,
			Item:    key,
			Target:  item.Dir,
			Reasons: []string{fmt.Sprintf("it is for the host roles %q", item.HostRoles)},
		})
	}
	if err != nil && !errors.Is(err, errRefused) {
		p.plan.Refuse(key, err)
	}
	return err
}

// checkLeftBehind keeps a rotation from ending under an item that is on this host, and is
// skipped because --host-role was forgotten.
func (p *planner) checkLeftBehind(item Item, s *signer) error {
	_, chain, _ := p.findCertificates(item.file(".crt")) // What cannot be read is its own run's to refuse.
	if s == nil || len(chain) == 0 {
		return nil
	}
	signs := func(ca *x509.Certificate) bool { return chain[0].CheckSignatureFrom(ca) == nil }
	if slices.ContainsFunc(s.known, signs) && !slices.ContainsFunc(s.trusted, signs) {
		return fmt.Errorf("%s is of the CA that would be dropped; apply with --host-role %s, or delete it",
			item.file(".crt"), item.HostRoles[0])
	}
	return nil
}

func (o Options) onThisHost(place Place) bool {
	return len(place.HostRoles) == 0 ||
		slices.ContainsFunc(place.HostRoles, func(role string) bool { return slices.Contains(o.HostRoles, role) })
}

// checkRoles finds a misspelt role, which would skip the items that were meant.
func checkRoles(s *Spec, given []string) error {
	var known []string
	for _, place := range s.places() {
		known = append(known, place.HostRoles...)
	}
	for _, role := range given {
		if !slices.Contains(known, role) {
			return fmt.Errorf("no item is limited to the host role %q; "+
				"the declaration's roles are %q, and every host gets the other items", role, asSet(known))
		}
	}
	return nil
}
