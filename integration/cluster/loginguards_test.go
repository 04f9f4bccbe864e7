package cluster

import (
	"os"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func (r signOnRig) noDeviceFlowAtTheProvider(t *testing.T) {
	r.provider.NoDevices.Store(true)
	defer r.provider.NoDevices.Store(false)
	Contains(t, HeadlessLogin(t, r.Gateway, "Sign in with your browser"), "code_challenge")
	Contains(t, r.Log(), "refuses this client the device flow")
}

func (r signOnRig) failedMergeLeavesNoLogin(t *testing.T) {
	who := r.provider.AddPerson("thwarted")
	a := r.provider.LogIn(t, r.Gateway, who)
	first := a.CurrentToken(t)
	// kubectl reads a second document, and the merge does not take one.
	Check(t, os.WriteFile(a.Kubeconfig, []byte(ReadFile(t, a.Kubeconfig)+"---\n{}\n"), 0o600))
	Fails(t, r.provider.LogInWith(t, a, who), "is left as it was")
	Equal(t, len(r.TokensOf(t, who.Email, func(token v1.AccessToken) bool { return token.Spec.Login })), 1)
	Equal(t, a.CurrentToken(t), first)
	r.WithToken(t, first).Get("/api").Is(t, 200)
}
