package config

// Login is its key.
type Login struct{}

func (*Login) applyDefaults(*Config) {}

func (*Login) paths() []*string { return nil }

func (*Login) validate(*faults, *Config) {}
