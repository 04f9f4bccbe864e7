package config

// Recording is its key.
type Recording struct{}

func (*Recording) applyDefaults(*Config) {}

func (*Recording) paths() []*string { return nil }

func (*Recording) validate(*faults, *Config) {}
