package folderlock

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const briefly = 200 * time.Millisecond

func TestAFolderHasOneHolderUnderAnyOfItsNames(t *testing.T) {
	folder, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(folder, link); err != nil {
		t.Fatal(err)
	}
	unlock, err := LockTrees(t.Context(), time.Minute, folder, link)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Lock(t.Context(), briefly, link); !strings.Contains(fmt.Sprint(err), "another command that writes in "+link) {
		t.Errorf("a second holder got %v", err)
	}
	unlock()
	if unlock, err = Lock(t.Context(), time.Minute, link); err != nil {
		t.Fatal(err)
	}
	unlock()
	if entries, _ := os.ReadDir(folder); len(entries) > 0 {
		t.Errorf("the lock left %v", entries)
	}
}

func TestAFolderThatWasJustMadeWaitsForItsMaker(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "a", "b")
	unlock, err := LockTrees(t.Context(), time.Minute, folder)
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	if err := os.MkdirAll(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := LockTrees(t.Context(), briefly, folder); err == nil {
		t.Error("both hold the folder")
	}
	unlockOther, err := LockTrees(t.Context(), time.Minute, t.TempDir())
	if err != nil {
		t.Fatalf("a folder beside it had to wait: %v", err)
	}
	unlockOther()
}
