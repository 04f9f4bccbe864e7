package server

import (
	"context"
	"errors"
	"maps"

	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/server/internal/access/explain"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/approvals"
	"github.com/gatehouse/gatehouse/server/internal/feature/reaper"
	"github.com/gatehouse/gatehouse/server/internal/feature/recording"
	"github.com/gatehouse/gatehouse/server/internal/feature/sessions"
)

// feature is what one part of the gateway adds to the whole. Each field is optional.
type feature struct {
	// resources join the own API's group, and paths its routes that are no resources, such as "POST /logout".
	resources map[string]rest.Storage
	paths     map[string]func(*call.Call) error
	// answers are for other replicas' questions, by topic.
	answers map[string]func([]byte) []byte
	// These last until their context ends: run on each replica, and lead on one at a time.
	run, lead []func(context.Context)
}

// features is all of them together, with those that the chain itself calls.
type features struct {
	feature
	recorder *recording.Recorder
	console  *consoleServer
	holder   *approvals.Service
}

// openFeatures comes after the store, and before the own API.
func (g *gateway) openFeatures() (features, error) {
	open := sessions.New(&g.streams, g.store.Replicas(), g.listeners.replicaName())
	reviews := &explain.Reviews{
		PolicyOf:       g.destinations.PolicyOf,
		Users:          g.store.Users,
		DenyRules:      g.store.DenyRules,
		Recording:      g.rules.Recording,
		LacksNamespace: g.lacksNamespace,
		Admission:      g.admissionPoliciesFor,
		User:           g.store.User,
		WithGrants:     g.withGrants,
		GrantHolder:    g.grants.Holder,
	}
	signOn, signOnErr := g.openSignOn()
	keys := g.openPasskeys()
	approving, holder := g.openApprovals(keys)
	clusters, fleetErr := g.openFleet()
	recordings, recorder, recordingErr := g.openRecording(open)
	pages, console, consoleErr := g.openConsole()
	all := merge(
		signOn, g.openGrants(keys), approving, clusters, recordings, pages, g.openHistory(), g.openMatches(),
		feature{resources: keys.Resources()},
		feature{resources: reviews.Resources()},
		feature{resources: open.Resources(), answers: map[string]func([]byte) []byte{sessions.Topic: open.Answer}},
		feature{lead: []func(context.Context){g.reapCredentials}},
	)
	return features{all, recorder, console, holder}, errors.Join(signOnErr, fleetErr, recordingErr, consoleErr)
}

func merge(parts ...feature) feature {
	all := feature{
		resources: map[string]rest.Storage{},
		paths:     map[string]func(*call.Call) error{},
		answers:   map[string]func([]byte) []byte{},
	}
	for _, f := range parts {
		maps.Copy(all.resources, f.resources)
		maps.Copy(all.paths, f.paths)
		maps.Copy(all.answers, f.answers)
		all.run, all.lead = append(all.run, f.run...), append(all.lead, f.lead...)
	}
	return all
}

// reapCredentials deletes those that have ended.
func (g *gateway) reapCredentials(ctx context.Context) {
	(&reaper.Reaper{Client: g.own.Client(reaper.Component()), LastUse: g.store.LastUse, Log: g.log}).Run(ctx)
}
