package etcd

import "errors"

// allocate would be of no use: APFS writes each change to new blocks.
func allocate(string, int64) error { return errors.ErrUnsupported }
