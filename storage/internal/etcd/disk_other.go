//go:build !linux && !darwin

package etcd

import "errors"

func allocate(string, int64) error { return errors.ErrUnsupported }
