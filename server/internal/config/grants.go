package config

// Grants is its key.
type Grants struct{}

func (*Grants) applyDefaults(*Config) {}

func (*Grants) paths() []*string { return nil }

func (*Grants) validate(*faults, *Config) {}
