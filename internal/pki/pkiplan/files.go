package pkiplan

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// The modes of folders, of certificates, and of keys and kubeconfigs.
const (
	folderMode fs.FileMode = 0o755
	public     fs.FileMode = 0o644
	secret     fs.FileMode = 0o600
)

const maxFile = 1 << 20

// found is a file as it is.
type found struct {
	path    string
	exists  bool
	content []byte
	mode    fs.FileMode
	owner   *atomicfile.Owner
}

// find opens no link: the owner of a folder could otherwise have root copy the CA's key into
// their kubeconfig.
func (p *planner) find(path string) (*found, error) {
	flags := os.O_RDONLY | noFollowFlags
	if p.Unattended {
		flags = os.O_RDONLY
	}
	file, err := os.OpenFile(path, flags, 0)
	if info, statErr := os.Lstat(path); errors.Is(statErr, fs.ErrNotExist) {
		return &found{path: path}, nil
	} else if err != nil && statErr == nil && info.Mode()&fs.ModeSymlink != 0 && !p.Unattended {
		return nil, fmt.Errorf("%s is a symbolic link; put the file itself there", path)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil, errors.Join(fmt.Errorf("%s is no plain file of at most 1 MiB", path), err)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxFile))
	return &found{path, true, content, info.Mode().Perm(), atomicfile.OwnerOf(info)}, err
}

// findParsed returns the file also if only its content is at fault.
func findParsed[T any](p *planner, path string, parse func(path string, text []byte) (T, error)) (_ *found, parsed T, _ error) {
	file, err := p.find(path)
	if err != nil || !file.exists {
		return file, parsed, err
	}
	text, err := textfile.ReadFrom(bytes.NewReader(file.content))
	if err == nil {
		parsed, err = parse(path, text)
	}
	return file, parsed, err
}

func (p *planner) findCertificates(path string) (*found, []*x509.Certificate, error) {
	return findParsed(p, path, pki.ParseCertificates)
}

func (p *planner) findKey(path string) (*found, crypto.Signer, error) {
	return findParsed(p, path, pki.ParseKey)
}

// wanted is a file as it should be; without content, gone. reasons say why its content changes.
type wanted struct {
	item    string
	place   Place
	found   *found
	content []byte
	mode    fs.FileMode
	reasons []string
}

func (p *planner) want(w wanted) { p.wanted = append(p.wanted, w) }

// wantKey leaves a key that is there in the spelling that it has.
func (p *planner) wantKey(item string, place Place, file *found, key, before crypto.Signer) {
	w := wanted{item, place, file, file.content, secret, nil}
	if before == nil || !pki.SameKey(before, key) {
		var err error
		if w.content, err = pki.EncodeKey(key); err != nil {
			p.plan.Refuse(item, fmt.Errorf("%s: %w", file.path, err))
		}
		w.reasons = []string{"a new " + pki.KeyType(key.Public()) + " key"}
		if before != nil {
			w.reasons = []string{"the successor's key"}
		}
	}
	p.want(w)
}

// planFiles changes even a mode or an owner by writing the file anew, which no link can redirect.
func (p *planner) planFiles() {
	for _, w := range p.wanted {
		if w.content == nil {
			p.plan.Changes = append(p.plan.Changes, reconcile.Change{
				Action: reconcile.Delete, Item: w.item, Target: w.found.path, Reasons: w.reasons,
				Do: func(context.Context) (reconcile.Undo, error) { return w.found.restore, os.Remove(w.found.path) },
			})
			continue
		}
		if w.found.exists && !p.Unattended {
			w.reasons = append(w.reasons, p.compareAccess(w.found.mode, w.mode, w.found.owner, w.place.Owner)...)
		}
		p.plan.Add(w.item, w.found.path, w.found.exists, w.reasons, func(context.Context) (reconcile.Undo, error) {
			owner, err := p.owners.find(w.place.Owner)
			if err != nil {
				return nil, err
			}
			if owner == nil {
				owner = w.found.keptOwner()
			}
			return w.found.restore, atomicfile.WriteFor(owner, w.found.path, w.content, w.mode)
		})
	}
}

// compareAccess leaves whatever owner there is, unless one is declared.
func (p *planner) compareAccess(mode, wantedMode fs.FileMode, owner *atomicfile.Owner, wantedOwner string) []string {
	reasons, _ := reconcile.Compare(reconcile.Field{
		Name: "mode", Found: fmt.Sprintf("%04o", mode), Wanted: fmt.Sprintf("%04o", wantedMode),
	})
	if declared, _ := p.owners.find(wantedOwner); wantedOwner != "" && (declared == nil || owner == nil || *declared != *owner) {
		reasons = append(reasons, "owner: wanted "+wantedOwner)
	}
	return reasons
}

// keptOwner is nil where this process could not give a file to it.
func (f *found) keptOwner() *atomicfile.Owner {
	if os.Geteuid() != 0 {
		return nil
	}
	return f.owner
}

func (f *found) restore(context.Context) error {
	if !f.exists {
		return os.Remove(f.path)
	}
	return atomicfile.WriteFor(f.keptOwner(), f.path, f.content, f.mode)
}
