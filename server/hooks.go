package server

import (
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/admission"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
)

// AdmissionHook is a program's own admission plugin.
//
// On the own API the plugin may validate and mutate, and gets the types of api/v1 and of
// rbac/v1. On a cluster it may only validate, and gets what a dry run shows, as
// *unstructured.Unstructured. An error that is no Kubernetes Status becomes a 403 with its
// text. warning.AddWarning reaches the client, and AddAnnotation the audit log.
type AdmissionHook struct {
	// Name is how the key admission.hooks and refusals call it.
	Name   string
	Plugin admission.Interface
	// Rules select the plugin's requests. With none it gets every operation that it handles,
	// and each such write to a cluster then costs a dry run.
	Rules []v1.AdmissionRule
}

// AdmissionCluster tells a plugin, from the context that it is called with, which cluster a
// write goes to. The own API is "gatehouse".
func AdmissionCluster(ctx context.Context) string { return admit.ClusterFrom(ctx) }

// arrangeHooks adds the program's hooks after the gateway's own, unless the configuration orders them.
func (in *inputs) arrangeHooks(available ...admit.Hook) (*admit.Chain, error) {
	for _, hook := range in.options.AdmissionHooks {
		_, validates := hook.Plugin.(admission.ValidationInterface)
		if _, mutates := hook.Plugin.(admission.MutationInterface); !validates && !mutates {
			return nil, fmt.Errorf("the plugin of the admission hook %q has neither a method Validate nor a method Admit", hook.Name)
		}
		available = append(available, admit.Hook{Name: hook.Name, Plugin: hook.Plugin, Selects: func(r admit.Request) admit.Interest {
			if (validates || r.Cluster == routes.OwnAPIName) && (len(hook.Rules) == 0 || r.CoveredBy(hook.Rules)) {
				return admit.Enforce
			}
			return admit.None
		}})
	}
	chain, err := admit.Arrange(in.config.Admission.Hooks, available)
	for _, hook := range available {
		if err == nil && !chain.Has(hook.Name) {
			in.log.Warn("an admission hook is off, because admission.hooks leaves it out", "hook", hook.Name)
		}
	}
	return chain, err
}
