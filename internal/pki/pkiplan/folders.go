package pkiplan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// planFolders gives a folder to an owner only if all that is in it is theirs, since its owner
// can replace any of that.
func (p *planner) planFolders() {
	owners, ours := map[string][]string{}, map[string]bool{}
	for _, w := range p.wanted {
		owners[w.place.Dir] = append(owners[w.place.Dir], w.place.Owner)
		ours[w.found.path] = true
		for dir := w.place.Dir; filepath.Dir(dir) != dir; dir = filepath.Dir(dir) {
			ours[dir] = true
		}
	}
	made := map[string]bool{}
	dirs := slices.Sorted(maps.Keys(owners))
	for _, dir := range dirs {
		owner := asSet(owners[dir])[0]
		within := slices.Clone(owners[dir])
		for _, other := range dirs {
			if strings.HasPrefix(other, dir+string(filepath.Separator)) {
				within, owner = append(within, owners[other]...), ""
			}
		}
		if len(asSet(within)) > 1 {
			owner = ""
			p.checkNotOwned(dir, owners[dir])
		}
		if err := p.planFolder(dir, owner, ours, made); err != nil {
			p.plan.Refuse("folder", err)
		}
	}
}

// checkNotOwned finds a folder that went to an owner before others' files were declared into it.
func (p *planner) checkNotOwned(dir string, names []string) {
	info, err := os.Stat(dir)
	if err != nil {
		return
	}
	for _, name := range asSet(names) {
		declared, _ := p.owners.find(name)
		if owner := atomicfile.OwnerOf(info); declared != nil && owner != nil && declared.UID == owner.UID {
			p.plan.Refuse("folder", fmt.Errorf("%s belongs to %s, who could replace the other items in it; "+
				"give those another dir, or the folder to root", dir, name))
		}
	}
}

func (p *planner) planFolder(dir, owner string, ours, made map[string]bool) error {
	stat := os.Lstat
	if owner == "" {
		stat = os.Stat // A link that root has laid, such as /etc on macOS, does no harm.
	}
	info, err := stat(dir)
	switch {
	case made[dir]:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Dir(dir)); err != nil {
			if err := p.planFolder(filepath.Dir(dir), "", ours, made); err != nil {
				return err
			}
		}
		made[dir] = true
		p.plan.Add("folder", dir, false, nil, func(context.Context) (reconcile.Undo, error) {
			if err := os.Mkdir(dir, 0o700); err != nil {
				return nil, err
			}
			undo := func(context.Context) error { return os.Remove(dir) }
			if err := p.setFolder(dir, owner); err != nil {
				return nil, errors.Join(err, os.Remove(dir))
			}
			return undo, nil
		})
		return nil
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is no folder, or is a symbolic link to one that would get an owner", dir)
	case p.Unattended:
		return nil
	}
	reasons := p.compareAccess(info.Mode().Perm(), folderMode, atomicfile.OwnerOf(info), owner)
	entries, err := os.ReadDir(dir)
	// Such as a home folder, or /tmp.
	at := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return !ours[filepath.Join(dir, e.Name())] })
	if at >= 0 && len(reasons) > 0 {
		p.plan.Warnings = append(p.plan.Warnings,
			fmt.Sprintf("%s is left as it is (%s), since it also holds %s", dir, strings.Join(reasons, "; "), entries[at].Name()))
		return nil
	}
	p.plan.Add("folder", dir, true, reasons, func(context.Context) (reconcile.Undo, error) {
		return func(context.Context) error {
			return setAccess(dir, info.Mode().Perm(), (&found{owner: atomicfile.OwnerOf(info)}).keptOwner())
		}, p.setFolder(dir, owner)
	})
	return err
}

func (p *planner) setFolder(dir, name string) error {
	owner, err := p.owners.find(name)
	if err != nil {
		return err
	}
	return setAccess(dir, folderMode, owner)
}

func setAccess(dir string, mode fs.FileMode, owner *atomicfile.Owner) error {
	if owner == nil {
		return os.Chmod(dir, mode)
	}
	folder, err := os.OpenFile(dir, os.O_RDONLY|noFollowFlags, 0)
	if err != nil {
		return err
	}
	if err = folder.Chown(owner.UID, owner.GID); err == nil {
		err = folder.Chmod(mode)
	}
	return errors.Join(err, folder.Close())
}
