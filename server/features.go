package server

import (
	"context"
	"maps"

	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// feature is what one part of the gateway adds to the whole. Each field is optional.
type feature struct {
	// resources join the own API's group, and paths its routes that are no resources.
	resources map[string]rest.Storage
	paths     map[string]func(*call.Call) error
	// answers are for other replicas' questions, by topic.
	answers map[string]func([]byte) []byte
	// These last until their context ends: run on each replica, and lead on one at a time.
	run, lead []func(context.Context)
}

// openFeatures comes after the store and the authenticator, and before the own API.
func (g *gateway) openFeatures(ctx context.Context) error {
	all := feature{resources: map[string]rest.Storage{}, paths: map[string]func(*call.Call) error{}, answers: map[string]func([]byte) []byte{}}
	for _, open := range []func(context.Context) (feature, error){g.openSignOn, g.openGrants, g.openRecording, g.openConsole} {
		f, err := open(ctx)
		if err != nil {
			return err
		}
		maps.Copy(all.resources, f.resources)
		maps.Copy(all.paths, f.paths)
		maps.Copy(all.answers, f.answers)
		all.run, all.lead = append(all.run, f.run...), append(all.lead, f.lead...)
	}
	g.features = all
	return nil
}
