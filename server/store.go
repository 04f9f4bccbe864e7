package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
	"github.com/gatehouse/gatehouse/storage"
)

// store is the gateway's open store, with the keys from the data folder that belong to it.
type store struct {
	*storage.Store
	ca      *pki.CA
	sealKey []byte
	vault   *storage.Vault
}

// openStore makes the CA only once the store has opened, so that a refused one leaves none.
func openStore(ctx context.Context, in *inputs, p *policies) (_ *store, err error) {
	s, options := &store{}, in.storeOptions()
	options.Policy, options.ShedRule, options.Observer = p.destinations.Own, p.shedRule, p.storeObserver()
	options.Observer.UserWritten = in.audit.UserWritten
	options.CA = func() *pki.CA { return s.ca }
	options.MaxTTL = in.config.Authentication.MaxTTL.Duration()
	options.LoginLimits = func() (maxAge, confirmWithin time.Duration) {
		now := p.destinations.Current().Config
		return now.LongestLogin(), now.Login.ConfirmWithin.Duration()
	}
	options.Clusters, options.ClusterDirectory = p.destinations.ClusterNames, &p.clusters
	options.MayServe, options.ClusterScoped = p.destinations.MayServe, p.destinations.ClusterScoped
	options.CheckExpression, options.PoliciesOff = p.admission.CheckExpression, !p.hooks.Has(config.PolicyHook)
	options.RuleWarnings = func(ctx context.Context, rule runtime.Object) []string {
		if token, isToken := rule.(*v1.AccessToken); isToken {
			return p.scopeWarnings(ctx, &token.Spec)
		}
		return p.ruleChecker(s.Store).Warnings(ctx, rule)
	}
	if s.Store, err = storage.Open(ctx, options); err != nil {
		return nil, fmt.Errorf("storage: %w", err)
	}
	if err := s.readKeys(ctx, in); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *store) readKeys(ctx context.Context, in *inputs) (err error) {
	if err := s.requireSharedCA(ctx, in.dir()); err != nil {
		return err
	}
	if s.ca, err = in.dir().EnsureCA(in.log); err != nil {
		return err
	}
	if s.sealKey, err = in.dir().EnsureSealKey(s.ca); err == nil {
		s.vault, err = s.Vault(s.sealKey)
	}
	return err
}

// requireSharedCA keeps a replica from making a CA of its own, with which it would refuse the
// others' certificates. One that has another is only reported: it may be replacing a stolen one.
func (s *store) requireSharedCA(ctx context.Context, dir datadir.Dir) error {
	if caFile, _ := dir.CAFiles(); !datadir.Absent(caFile) {
		return nil
	}
	others, err := s.Replicas().Others(ctx)
	if err == nil && len(others) > 0 {
		return fmt.Errorf("the replica %s runs on this store, and %s does not hold its CA; copy its ca.crt, ca.key and seal.key there. "+
			"If it has just been killed, try again in ten seconds", others[0].Name, dir.PKI())
	}
	return err
}

// keyFor derives a key of 32 bytes, so that the seal's own key serves no second purpose. Every
// replica and every release must derive the same, so a purpose is never respelled.
func (s *store) keyFor(purpose string) []byte {
	key := sha256.Sum256(append([]byte(purpose+" "), s.sealKey...))
	return key[:]
}
