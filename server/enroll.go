package server

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/server/internal/host/enroll"
)

// Enrollment says which cluster to enroll, and how.
type Enrollment struct {
	// Admin is an administrator of the cluster. It is used once, and not stored.
	Admin *rest.Config
	// ConfigFile is the gateway's configuration, which is made if it is absent. The
	// components' kubeconfig is written beside it.
	ConfigFile string
	// Cluster is its name there: by default the only one, or "default".
	Cluster string
	// Namespace holds the service accounts: by default that of an earlier run, or "gatehouse".
	Namespace string
	// Server is the API server's address for the gateway: by default that of an earlier run, or Admin's.
	Server string
	// TokenTTL is how long each token lasts: by default as in an earlier run, or 30 days.
	TokenTTL time.Duration
	// DryRun only reports the changes. Undo deletes what enrolling made, save the namespace.
	// Adopt lets a run change or delete accounts whose kubeconfig it does not have.
	DryRun, Undo, Adopt bool
	// Report, if set, gets each change, such as "create ServiceAccount NAMESPACE/NAME".
	Report func(change string)
	// Force, with Undo, is for a cluster that no longer exists. It takes the cluster out of the configuration,
	// deletes its kubeconfig, and needs no Admin.
	Force bool
	// Remark, if set, gets what the run has found out, such as how long the cluster lets tokens last.
	Remark func(text string)
}

// Enroll gives each of a cluster's components a service account with the rights that it
// declares, and points the configuration at their tokens. Repeating it mends what differs.
func Enroll(ctx context.Context, e Enrollment) error {
	if e.Force && !e.Undo {
		return errors.New("--force goes with --undo")
	}
	if e.Admin == nil && !e.Force || e.ConfigFile == "" {
		return errors.New("enrolling needs an administrator's credential and a configuration file's name")
	}
	if e.Report == nil {
		e.Report = func(string) {}
	}
	if e.Remark == nil {
		e.Remark = func(string) {}
	}
	return enroll.Run(ctx, enroll.Options(e))
}
