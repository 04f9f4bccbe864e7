// Package folderlock has the processes that read, change and write the files of one folder take turns.
//
// It trusts them all to ask. The lock is on the folder, since an atomic write replaces the file, and
// the system frees it when its process ends. Where a folder cannot be locked at all, as on a file
// system without flock, the caller goes on without the lock.
package folderlock

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const retryEvery = 20 * time.Millisecond

// Lock waits for a folder, for patience at most. One that is absent is not locked.
func Lock(ctx context.Context, patience time.Duration, folder string) (unlock func(), _ error) {
	return lockInOrder(ctx, patience, map[string]bool{folder: true})
}

// LockTrees is Lock for folders that may be still to make. For an absent one it locks the nearest
// folder above. It also takes a shared lock on all that lies above, so that whoever finds a folder
// just made waits for its maker.
func LockTrees(ctx context.Context, patience time.Duration, folders ...string) (unlock func(), _ error) {
	exclusive := map[string]bool{}
	for _, folder := range folders {
		folder, err := filepath.Abs(folder)
		if err != nil {
			return nil, err
		}
		folder = nearestExisting(folder)
		exclusive[folder] = true
		for above := filepath.Dir(folder); above != folder; folder, above = above, filepath.Dir(above) {
			if !exclusive[above] {
				exclusive[above] = false
			}
		}
	}
	return lockInOrder(ctx, patience, exclusive)
}

// nearestExisting resolves links, so that a folder has one name.
func nearestExisting(folder string) string {
	resolved, err := filepath.EvalSymlinks(folder)
	switch {
	case err == nil:
		return resolved
	case filepath.Dir(folder) == folder:
		return folder
	}
	return nearestExisting(filepath.Dir(folder))
}

// lockInOrder goes by name, so that no two processes wait for each other.
func lockInOrder(ctx context.Context, patience time.Duration, exclusive map[string]bool) (func(), error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it has been locked for %s", patience))
	defer cancel()
	var locks []*flock.Flock
	unlock := func() {
		for _, lock := range locks {
			_ = lock.Unlock() // The end of the process frees it too.
		}
	}
	for _, folder := range slices.Sorted(maps.Keys(exclusive)) {
		lock := lockOf(folder)
		locks = append(locks, lock)
		try := lock.TryRLockContext
		if exclusive[folder] {
			try = lock.TryLockContext
		}
		if _, err := try(ctx, retryEvery); err != nil && ctx.Err() != nil {
			unlock()
			return nil, fmt.Errorf("waiting for another command that writes in %s: %w; run this again when that one has ended",
				folder, context.Cause(ctx))
		}
	}
	return unlock, nil
}

func lockOf(folder string) *flock.Flock {
	if runtime.GOOS != "windows" {
		return flock.New(folder, flock.SetFlag(os.O_RDONLY))
	}
	// Windows locks only files, so a temporary one stands for the folder.
	absolute, _ := filepath.Abs(folder)
	return flock.New(filepath.Join(os.TempDir(), fmt.Sprintf("gatehouse-%x.lock", sha256.Sum256([]byte(strings.ToLower(absolute))))))
}
