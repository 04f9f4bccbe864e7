package server

import (
	"context"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// recordingState is what the gateway keeps for it.
type recordingState struct{}

// readRecording reads the files that the configuration names for it.
func (in *inputs) readRecording() error { return nil }

func (g *gateway) openRecording(context.Context) (feature, error) { return feature{}, nil }

// record is the chain's last stage before the hand-off.
func (g *gateway) record(*call.Call) error { return nil }
