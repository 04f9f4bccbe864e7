package config

// Console is its key.
type Console struct{}

func (*Console) applyDefaults(*Config) {}

func (*Console) paths() []*string { return nil }

func (*Console) validate(*faults, *Config) {}
