package pkiplan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

var errNoSuchUser = errors.New("there is no such user")

// owners is a system's users: this one's, or those of an image at root.
type owners struct{ root string }

// find returns nil for the empty name.
func (o owners) find(name string) (*atomicfile.Owner, error) {
	if name == "" {
		return nil, nil
	}
	u, err := o.lookUp(name)
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, fmt.Errorf("it has no numeric IDs: %w", err)
	}
	return &atomicfile.Owner{UID: uid, GID: gid}, nil
}

func (o owners) lookUp(name string) (*user.User, error) {
	if o.root == "" {
		u, err := user.Lookup(name)
		if errors.As(err, new(user.UnknownUserError)) {
			return nil, errNoSuchUser
		}
		return u, err
	}
	passwd, err := os.ReadFile(filepath.Join(o.root, "etc", "passwd"))
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) > 3 && fields[0] == name {
			return &user.User{Uid: fields[2], Gid: fields[3]}, nil
		}
	}
	return nil, cmp.Or(err, errNoSuchUser)
}

// planOwners never takes a user back: something else may own its ID by then.
func (p *planner) planOwners() {
	var seen []string
	for _, w := range p.wanted {
		name := w.place.Owner
		if name == "" || slices.Contains(seen, name) {
			continue
		}
		seen = append(seen, name)
		create := slices.ContainsFunc(p.wanted, func(other wanted) bool { return other.place.Owner == name && other.place.CreateOwner })
		switch owner, err := p.owners.find(name); {
		case errors.Is(err, errNoSuchUser) && create:
			p.plan.Add("system user", name, false, []string{"with no home and no login shell"},
				func(ctx context.Context) (reconcile.Undo, error) {
					return nil, p.owners.create(ctx, name)
				})
		case errors.Is(err, errNoSuchUser):
			p.plan.Refuse(w.item, fmt.Errorf("%s: its owner %q is unknown; add that user, or set createOwner: true", w.found.path, name))
		case err != nil:
			p.plan.Refuse(w.item, fmt.Errorf("%s: its owner %q: %w", w.found.path, name, err))
		case owner.UID == 0:
			p.plan.Refuse(w.item, fmt.Errorf("%s: its owner %q has the ID 0; "+
				"an owner is an unprivileged user, so leave it out", w.found.path, name))
		}
	}
}

func (o owners) create(ctx context.Context, name string) error {
	// An unprivileged PATH often lacks sbin.
	useradd, err := exec.LookPath("useradd")
	if err != nil {
		if useradd, err = exec.LookPath("/usr/sbin/useradd"); err != nil {
			return errors.New("this host has no useradd; add the user by its own means")
		}
	}
	shell := "/bin/false"
	for _, candidate := range []string{"/sbin/nologin", "/usr/sbin/nologin"} {
		if _, err := os.Stat(filepath.Join(o.root, candidate)); err == nil {
			shell = candidate
		}
	}
	args := []string{"--system", "--user-group", "--no-create-home", "--home-dir", "/nonexistent", "--shell", shell}
	if o.root != "" {
		root, err := filepath.Abs(o.root)
		if err != nil {
			return err
		}
		args = append(args, "--prefix", root)
	}
	if said, err := exec.CommandContext(ctx, useradd, append(args, "--", name)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(said)))
	}
	return nil
}
