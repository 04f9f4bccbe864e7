package server

import "context"

// grantsState is what the gateway keeps for it.
type grantsState struct{}

// readGrants reads the files that the configuration names for it.
func (in *inputs) readGrants() error { return nil }

func (g *gateway) openGrants(context.Context) (feature, error) { return feature{}, nil }
