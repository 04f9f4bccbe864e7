package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/server/internal/sessions"
)

// This file is the gateway as one of several on a store.

func (g *gateway) replicaName() string {
	host, _ := os.Hostname() // Without one, the port still tells something.
	_, port, _ := net.SplitHostPort(g.listener.Addr().String())
	return net.JoinHostPort(host, port)
}

func fingerprints(ca *pki.CA) (all []string) {
	for _, cert := range ca.Trusted {
		all = append(all, pki.Fingerprint(cert))
	}
	return all
}

func sharesCA(ca *pki.CA, other replicas.Replica) bool {
	return slices.ContainsFunc(fingerprints(ca), func(own string) bool { return slices.Contains(other.CAs, own) })
}

// requireSharedCA keeps a replica from making a CA of its own, with which it would refuse the
// others' certificates. One that has another is only reported: it may be replacing a stolen one.
func (g *gateway) requireSharedCA(ctx context.Context) error {
	caFile, _ := g.dir().CAFiles()
	if _, err := os.Lstat(caFile); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	others, err := g.store.Replicas().Others(ctx)
	if err == nil && len(others) > 0 {
		return fmt.Errorf("the replica %s runs on this store, and %s does not hold its CA; copy its ca.crt, ca.key and seal.key there. "+
			"If it has just been killed, try again in ten seconds", others[0].Name, g.dir().PKI())
	}
	return err
}

func (g *gateway) self() replicas.Replica {
	seal := sha256.Sum256(append([]byte("replica "), g.sealKey...))
	return replicas.Replica{Name: g.replicaName(), CAs: fingerprints(g.ca), Seal: hex.EncodeToString(seal[:8])}
}

func (g *gateway) takePart(ctx context.Context) {
	g.features.answers[sessions.Topic] = g.sessions.Answer
	g.store.Replicas().Run(ctx, g.self(), replicas.Duties{
		Answers: g.features.answers,
		Lead: func(ctx context.Context) {
			var running sync.WaitGroup
			running.Go(func() { g.reaper.Run(ctx) })
			running.Go(func() { g.lifecycle.Reap(ctx) })
			for _, duty := range g.features.lead {
				running.Go(func() { duty(ctx) })
			}
			running.Wait()
		},
	})
}

// examineReplicas also finds two that began at once, each with a CA of its own.
func (g *gateway) examineReplicas(ctx context.Context) (findings []Finding) {
	others, _ := g.store.Replicas().Others(ctx) // The store has a check of its own.
	for _, other := range others {
		const cure = "give every replica the same ca.crt, ca.key and seal.key, and restart it"
		switch check := "replica " + other.Name; {
		case !sharesCA(g.ca, other):
			findings = append(findings, finding.Fail(check, "it has another CA, so each refuses the other's certificates", cure))
		case other.Seal != g.self().Seal:
			findings = append(findings, finding.Warn(check, "it has another seal.key, so neither reads the other's renewed tokens or SSH challenges", cure))
		default:
			findings = append(findings, finding.Pass(check, "it has the same CA"))
		}
	}
	return findings
}
