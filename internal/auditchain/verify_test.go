package auditchain

import (
	"crypto/ed25519"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA() *pki.CA { return must(pki.NewCA(must(pki.GenerateKey("")))) }

// stored returns the lines of three closed segments, each of two checkpoints of two events.
func stored(ca *pki.CA) (lines []string) {
	for number := int64(1); number <= 3; number++ {
		signer, head := must(NewSigner(ca, "h")), Statement{Type: Events, Segment: number}
		lines = append(lines, string(signer.Sign(Statement{Type: Segment, Segment: number, After: map[int64]int64{number - 1: 4}})))
		for range 4 {
			event := fmt.Sprintf(`{"kind":"Event","auditID":"%d"}`, len(lines))
			lines, head.Hash, head.Count, head.Latest = append(lines, event), head.Hash.Next([]byte(event)), head.Count+1, time.Now()
			head.Closed = head.Count == 4
			if head.Count%2 == 0 {
				lines = append(lines, string(signer.Sign(head)))
			}
		}
	}
	return lines
}

func exportOf(signer *Signer, lines []string) []string {
	lines = append([]string{string(signer.Sign(Statement{Type: Export}))}, lines...)
	var file Hash
	for _, line := range lines {
		file = file.Next([]byte(line))
	}
	return append(lines, string(signer.Sign(Statement{Type: End, Hash: file})))
}

func verify(ca *pki.CA, text string) error {
	_, err := (&Verifier{CAs: []*x509.Certificate{ca.Cert}}).Verify(strings.NewReader(text))
	return err
}

// tamperings returns every change, repetition and swap of one line, and every removal of a run of lines.
func tamperings(lines []string) map[string][]string {
	all := map[string][]string{}
	for i, line := range lines {
		changed := strings.Replace(strings.Replace(line, `"auditID":"`, `"auditID":"0`, 1), `"time":"2`, `"time":"1`, 1)
		all[fmt.Sprint("change ", i)] = slices.Replace(slices.Clone(lines), i, i+1, changed)
		all[fmt.Sprint("insert ", i)] = slices.Insert(slices.Clone(lines), i+1, `{"kind":"Event"}`)
		for j := i + 1; j <= len(lines); j++ {
			all[fmt.Sprint("remove ", i, j)] = slices.Delete(slices.Clone(lines), i, j)
		}
		if i > 0 {
			all[fmt.Sprint("swap ", i)] = slices.Replace(slices.Clone(lines), i-1, i+1, line, lines[i-1])
		}
	}
	return all
}

func TestAnyChangeOfAnExportShows(t *testing.T) {
	ca := newCA()
	file := exportOf(must(NewSigner(ca, "h")), stored(ca))
	for _, saved := range []string{strings.Join(file, "\n"), "\ufeff" + strings.Join(file, "\r\n") + "\r\n\r\n"} {
		if err := verify(ca, saved); err != nil {
			t.Fatal(err)
		}
	}
	for what, lines := range tamperings(file) {
		if verify(ca, strings.Join(lines, "\n")) == nil {
			t.Errorf("%s does not show", what)
		}
	}
}

// An honest gateway exports whatever the database has.
func TestAnyChangeOfTheDatabaseShowsSaveAtItsEnds(t *testing.T) {
	ca := newCA()
	lines, signer := stored(ca), must(NewSigner(ca, "h"))
	kept := must(ReadCheckpoints(strings.NewReader(strings.Join(lines, "\n"))))
	for what, changed := range tamperings(lines) {
		if what == "remove 3 4" || what == "remove 10 11" || what == "remove 17 18" {
			continue // Only a checkpoint is gone, and the next covers its events.
		}
		export := strings.Join(exportOf(signer, changed), "\n")
		isPrefix := len(changed) < len(lines) && slices.Equal(changed, lines[:len(changed)])
		hasExpired := len(changed)%7 == 0 && len(changed) > 0 && len(changed) < len(lines) &&
			slices.Equal(changed, lines[len(lines)-len(changed):])
		_, withKept := (&Verifier{CAs: []*x509.Certificate{ca.Cert}, Kept: kept}).Verify(strings.NewReader(export))
		if !isPrefix && !hasExpired && verify(ca, export) == nil || hasExpired != (withKept == nil) {
			t.Errorf("%s: alone it gives %v, and against kept checkpoints %v", what, verify(ca, export), withKept)
		}
	}
}

func TestOnlyAKeyForTheHistorySigns(t *testing.T) {
	ca := newCA()
	public, private, _ := ed25519.GenerateKey(nil)
	server := must(ca.SignServer(public, []string{"host"}, time.Now().Add(time.Hour)))
	for want, signer := range map[string]*Signer{
		"not one for signing the history": {key: private, certificates: [][]byte{server.Raw}},
		"the given CAs do not confirm":    must(NewSigner(newCA(), "h")),
	} {
		if err := verify(ca, strings.Join(exportOf(signer, nil), "\n")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzVerify(f *testing.F) {
	ca := newCA()
	f.Add(strings.Join(stored(ca), "\n"))
	f.Add(`{"kind":"Checkpoint","signed":{"type":"Export"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if verify(ca, text) == nil {
			t.Error("what no export's key has signed verifies")
		}
	})
}
