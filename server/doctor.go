package server

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/destination"
	"github.com/gatehouse/gatehouse/server/internal/destination/service"
	"github.com/gatehouse/gatehouse/server/internal/feature/passkeys"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
	"github.com/gatehouse/gatehouse/server/internal/host/doctor"
	"github.com/gatehouse/gatehouse/storage"
)

// Finding is one check of Diagnose: its Check, Result ("ok", "warning" or "failed"), Detail
// and Cure.
type Finding = finding.Finding

// Diagnose checks what a gateway with these options needs, whether or not it runs: its
// configuration, certificates and store, each cluster with each component's rights, each
// service, the sign-on provider, and whether each rule can match anything. It changes nothing.
func Diagnose(ctx context.Context, options Options) []Finding {
	options.Logger = slog.New(slog.DiscardHandler)
	in, p, err := load(options, nil)
	if err != nil {
		return []Finding{finding.Fail("configuration", err.Error(), "fix that, and run the doctor again")}
	}
	findings := append([]Finding{finding.Pass("configuration", "it is valid")}, doctor.Files(in.config)...)
	ofStore, live := in.examineStore(ctx, p)
	findings = slices.Concat(findings, ofStore, in.examineHistory(ctx, nil))
	findings = append(findings, in.examineDestinations(ctx, p.destinations.Current(), live)...)
	// The gateway that runs may have read other files than those that are there now.
	for _, f := range live {
		if f.Result == finding.Failed && !slices.Contains(findings, f) {
			findings = append(findings,
				finding.Fail("the running gateway, "+f.Check, f.Detail, "restart it if its files have changed; else "+f.Cure))
		}
	}
	return findings
}

// diagnose is Diagnose from within.
func (g *gateway) diagnose(ctx context.Context) []Finding {
	now := g.destinations.Current()
	return slices.Concat(
		g.reloaded.Load().findings(), doctor.Files(now.Config), doctor.CAInUse(g.dir(), g.store.ca),
		[]Finding{g.storeFinding(errors.Join(g.store.Check(ctx), g.store.Err()))},
		g.examineReplicas(ctx), g.examineDestinations(ctx, now, nil), g.examineFleet(), g.examineHistory(ctx, g),
		g.ruleChecker(g.store.Store).Findings(ctx), g.examinePasskeys(ctx, g.policies, g.store.Store),
	)
}

const storeCheck = "etcd"

func (in *inputs) storeFinding(err error) Finding {
	endpoints := in.config.Storage.Etcd.Endpoints
	switch {
	case err == nil:
		return finding.Pass(storeCheck, "it answers, and has this version's format")
	case len(endpoints) == 0:
		return finding.Fail(storeCheck, err.Error(),
			"check the disk and the owner of "+in.dir().Etcd()+"; if it is damaged, restore the data folder")
	}
	return finding.Fail(storeCheck, err.Error(),
		"check the keys under storage.etcd, and `etcdctl endpoint health` and `etcdctl alarm list` from this host")
}

// examineStore also checks the rules, and gives the clusters their renewed tokens. An embedded store is
// open only to the gateway that runs on it, so that one is then asked, and live is its findings.
func (in *inputs) examineStore(ctx context.Context, p *policies) (findings, live []Finding) {
	options := in.storeOptions()
	options.LookOnly = true
	if len(options.Endpoints) == 0 {
		if _, err := os.Stat(options.Dir); errors.Is(err, os.ErrNotExist) {
			return slices.Concat([]Finding{finding.Pass(storeCheck, "the embedded store will be made at the first start")},
				p.examineRulesFromOutside(ctx, nil), in.examinePasskeys(ctx, p, nil)), nil
		}
		unlock, err := in.dir().Lock()
		if errors.Is(err, datadir.ErrInUse) {
			if live, err = doctor.Ask(ctx, in.dir()); err != nil {
				return []Finding{finding.Fail("gateway",
					fmt.Sprintf("one runs on %s, and cannot be asked about its store: %v", in.dir(), err),
					"run the doctor on its host")}, nil
			}
			return slices.DeleteFunc(slices.Clone(live), func(f Finding) bool {
				return f.Check != storeCheck && f.Check != doctor.PasskeysCheck && !strings.HasPrefix(f.Check, doctor.RulesCheck)
			}), live
		} else if err != nil {
			return []Finding{in.storeFinding(err)}, nil
		}
		defer unlock()
	}
	store, err := storage.Open(ctx, options)
	if err != nil {
		return []Finding{in.storeFinding(err)}, nil
	}
	defer store.Close()
	findings = []Finding{in.storeFinding(store.Check(ctx))}
	if err := in.loadRenewedTokensForDoctor(ctx, store, p.destinations.Current()); err != nil {
		findings = append(findings, finding.Warn("renewed tokens", err.Error(),
			"give this host the pki folder of the gateway that renewed them"))
	}
	// If they cannot be read, the store's own finding says why.
	records, _ := store.ClusterNames(ctx)
	for _, record := range records {
		p.clusters.Set(*record)
	}
	objects, _ := store.Clusters(ctx)
	for _, object := range objects {
		p.destinations.SetObject(object.Name, object)
	}
	if err := p.destinations.CheckNames(p.destinations.Current()); err != nil {
		findings = append(findings, finding.Fail("configuration", err.Error(), "fix that, or the gateway will not start"))
	}
	return slices.Concat(findings, p.examineRulesFromOutside(ctx, store), in.examinePasskeys(ctx, p, store)), nil
}

// examinePasskeys says nothing without a console. store is nil if there is none yet.
func (in *inputs) examinePasskeys(ctx context.Context, p *policies, store *storage.Store) []Finding {
	if in.config.Console.Listen == "" {
		return nil
	}
	var keys []*v1.Passkey
	if store != nil {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		keys, _ = store.Passkeys(ctx) // If they cannot be read, the store's own finding says why.
	}
	var given *x509.Certificate
	if in.config.TLS.CertFile != "" {
		given = in.identity.Certificate()
	}
	host, err := passkeys.HostOf(p.passkeys.ConsoleURL)
	return doctor.Passkeys(host, err, given, keys)
}

// ruleChecker holds rules against the destinations that are in force. store is nil if there is none yet.
func (p *policies) ruleChecker(store doctor.Store) *doctor.RuleChecker {
	now := p.destinations.Current()
	checker := &doctor.RuleChecker{
		Config: now.Config, Store: store, Policies: []*access.Policy{p.destinations.Own}, LacksNamespace: p.lacksNamespace,
		Clusters: &p.clusters,
	}
	_, checker.NoPasskeys = passkeys.HostOf(p.passkeys.ConsoleURL)
	for _, c := range now.AllClusters() {
		checker.Policies = append(checker.Policies, c.Policy())
	}
	for _, s := range now.Config.Services {
		checker.Policies = append(checker.Policies, now.Services[s.Name].Policy())
	}
	return checker
}

// examineRulesFromOutside first reads what a running gateway would know of its clusters.
func (p *policies) examineRulesFromOutside(ctx context.Context, store doctor.Store) []Finding {
	checker := p.ruleChecker(store)
	checker.Prepare = func() {
		var running sync.WaitGroup
		for _, c := range p.destinations.Current().Clusters {
			running.Go(func() { c.ReadInventory(ctx) })
		}
		running.Wait()
		for _, record := range p.clusters.Unrecorded(time.Now()) {
			p.clusters.Set(record)
		}
	}
	return checker.Findings(ctx)
}

func (in *inputs) loadRenewedTokensForDoctor(ctx context.Context, store *storage.Store, d *destination.Set) error {
	ca, err := in.dir().ReadCA()
	if err != nil {
		return nil //nolint:nilerr // Without a CA nothing can be unsealed, and its own check says so.
	}
	key, err := in.dir().SealKey(ca)
	if err != nil {
		return err
	}
	vault, err := store.Vault(key)
	for _, c := range d.Clusters {
		if err == nil {
			err = c.LoadRenewedTokens(ctx, vault)
		}
	}
	return err
}

// examineDestinations asks all at once, since each may take its whole time.
func (in *inputs) examineDestinations(ctx context.Context, d *destination.Set, live []Finding) []Finding {
	names := slices.Sorted(maps.Keys(d.Services))
	results := make([][]Finding, len(d.Clusters)+len(names))
	var running sync.WaitGroup
	for i, c := range d.Clusters {
		running.Go(func() {
			if c.NeedsStore() {
				results[i] = slices.DeleteFunc(slices.Clone(live), func(f Finding) bool {
					return !strings.HasPrefix(f.Check+",", "cluster "+c.Config.Name+",")
				})
			}
			if len(results[i]) == 0 {
				results[i], _ = c.Examine(ctx)
			}
		})
	}
	for i, name := range names {
		if s, ok := d.Services[name].(*service.URL); ok {
			running.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
				defer cancel()
				result := finding.Pass("service "+name, "it takes connections")
				if err := s.CheckReachable(ctx); err != nil {
					result = finding.Fail(result.Check, err.Error(), "check that it runs, and its url and caFile")
				}
				results[len(d.Clusters)+i] = []Finding{result}
			})
		}
	}
	ofProvider := append(d.Config.Warnings(), in.login.Examine(ctx)...)
	running.Wait()
	return append(slices.Concat(results...), ofProvider...)
}
