package config

import "time"

// History keeps audit events in a database, to be searched and decided again.
type History struct {
	Enabled   bool `json:"enabled"`
	Retention Span `json:"retention"`
	// MaxSizeMiB is where the oldest events go before their time.
	MaxSizeMiB int `json:"maxSizeMiB"`
	// Postgres takes the place of SQLite in the data folder.
	Postgres struct {
		// URLFile holds the URL, which is a credential.
		URLFile string `json:"urlFile"`
	} `json:"postgres"`
}

// With etcd's quota, the size fits the chart's default volume.
func (h *History) applyDefaults(*Config) {
	orElse(&h.Retention, "90d")
	orElse(&h.MaxSizeMiB, 4096)
}

func (h *History) paths() []*string { return []*string{&h.Postgres.URLFile} }

func (h *History) validate(f *faults, _ *Config) {
	f.span("history.retention", h.Retention, time.Second)
	f.between("history.maxSizeMiB", h.MaxSizeMiB, 1, 1<<24)
}
