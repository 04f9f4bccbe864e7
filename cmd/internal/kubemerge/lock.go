package kubemerge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

// Locked runs work under kubectl's lock of a file. It reads the kubeconfig anew first, since others may have changed
// it while the user signed in. The work may call Merge.
func (k *Kubeconfig) Locked(ctx context.Context, file string, work func() error) error {
	if k.locked == file {
		return work()
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	// kubectl locks the name that it was given. Others may reach the same file by another link, so its target is locked too.
	given := filepath.Join(atomicfile.Target(filepath.Dir(file)), filepath.Base(file))
	for _, name := range slices.Compact([]string{given, atomicfile.Target(given)}) {
		unlock, err := lock(ctx, name+".lock")
		if err != nil {
			return err
		}
		defer unlock()
	}
	if err := k.load(); err != nil {
		return err
	}
	k.locked = file
	defer func() { k.locked = "" }()
	return work()
}

func lock(ctx context.Context, name string) (unlock func(), _ error) {
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		file, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err != nil {
			if errors.Is(err, fs.ErrExist) {
				err = nil
			}
			return false, err
		}
		return true, file.Close()
	})
	if wait.Interrupted(err) {
		return nil, fmt.Errorf("another program is changing the kubeconfig; if none is, delete %s", name)
	}
	return func() { _ = os.Remove(name) }, err
}
