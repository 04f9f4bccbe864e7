//go:build !linux && !darwin

package etcd

import "errors"

func freeBytes(string) int64 { return unknownFree }

func allocate(string, int64) error { return errors.ErrUnsupported }
