package config

import "time"

// Approvals is about requests that wait for people.
type Approvals struct {
	// Hold is the longest that a request is held, unless three quarters of requestTimeout are less.
	Hold Span `json:"hold"`
}

// Below the minute after which load balancers tend to close a silent connection.
func (a *Approvals) applyDefaults(*Config) { orElse(&a.Hold, "45s") }

func (*Approvals) paths() []*string { return nil }

func (a *Approvals) validate(f *faults, _ *Config) { f.span("approvals.hold", a.Hold, time.Second) }
