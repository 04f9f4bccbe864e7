package etcd

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/gatehouse/gatehouse/internal/files/diskspace"
)

const (
	// minFree has room for the next file of etcd's log, which is 64 MB.
	minFree = 80 << 20
	// reserve is how far ahead of its content the database's blocks are claimed, so that no other
	// program can take them. etcd does the same for its log.
	reserve = 16 << 20
	// margin is for the writes that are under way.
	margin = 4 << 20
	// snapshotMargin is the same in entries of the log.
	snapshotMargin = 100

	diskFull = "the disk of the gateway's store is full"
)

// disk refuses the writes for which an embedded etcd may have no room, since etcd ends the whole
// process when one fails.
type disk struct {
	dir    string
	server *etcdserver.EtcdServer

	mu sync.Mutex
	// claimed is how much of file is sure to have blocks. Defragmenting replaces the file.
	claimed int64
	file    os.FileInfo
}

func (d *disk) check(urgent bool) error {
	free, spare := diskspace.Free(d.dir), d.preallocate()
	const cure = "Reads go on, and writes resume by themselves once %d MiB are free on the data folder's disk"
	switch {
	case free >= minFree:
		return nil
	case free < margin && (spare < margin || d.snapshotIsNear()):
		return fmt.Errorf(diskFull+", and has no room even for a revocation. "+cure, minFree>>20)
	case !urgent:
		return fmt.Errorf(diskFull+", so it takes only revocations and deletions. "+cure, minFree>>20)
	}
	return nil
}

// preallocate keeps the reserve up if it can, and returns what is left of it.
func (d *disk) preallocate() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	path, size := datadir.ToBackendFileName(d.dir), d.server.Backend().Size()
	file, err := os.Stat(path)
	if err != nil {
		return 0
	}
	if d.file == nil || !os.SameFile(file, d.file) {
		d.file, d.claimed = file, 0
	}
	// After a start on a full disk only a part is left, which claiming again needs no new block for.
	for want := size + reserve; want >= size+margin && want > d.claimed+margin/4; want -= margin {
		if allocate(path, want) == nil {
			d.claimed = want
		}
	}
	return d.claimed - size
}

// snapshotIsNear reports whether etcd is about to write a new file, for which nothing can be claimed.
func (d *disk) snapshotIsNear() bool {
	files, _ := os.ReadDir(datadir.ToSnapDir(d.dir))
	var last uint64
	for _, file := range files {
		var term, index uint64
		if _, err := fmt.Sscanf(file.Name(), "%x-%x.snap", &term, &index); err == nil {
			last = max(last, index)
		}
	}
	return d.server.AppliedIndex()+snapshotMargin > last+d.server.Cfg.SnapshotCount
}

// keepNextLog takes back the spare file of its log that etcd frees as it stops. A start on a disk
// that has filled since could not make one, and etcd would end when it came to need it.
func keepNextLog(dir string) {
	path := filepath.Join(datadir.ToWALDir(dir), "0.tmp")
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600); err == nil && file.Close() == nil {
		_ = allocate(path, wal.SegmentSizeBytes) // It is only a precaution.
	}
}

// roomToDefragment reports whether a second copy of the database fits beside it.
func roomToDefragment(dir string) bool {
	file, err := os.Stat(datadir.ToBackendFileName(dir))
	return err != nil || diskspace.Free(dir)-minFree >= file.Size()
}
