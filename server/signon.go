package server

import "context"

// signOnState is what the gateway keeps for it.
type signOnState struct{}

// readSignOn reads the files that the configuration names for it.
func (in *inputs) readSignOn() error { return nil }

func (g *gateway) openSignOn(context.Context) (feature, error) { return feature{}, nil }
