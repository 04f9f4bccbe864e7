package ownapi

import (
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// serveBackup streams the store. It never has the CA's key, which would
// make a certificate that can be revoked into one that cannot. The command adds that from the data folder.
func (a *API) serveBackup(c *call.Call) error {
	backup, err := a.options.Store.Backup(c.Context())
	if err != nil {
		return call.Unavailable("%v", err)
	}
	c.Writer().Header().Set("Content-Type", "application/gzip")
	c.Writer().Header().Set("Cache-Control", "no-store")
	if err = backup.Write(c.Writer()); err != nil && c.Status() == 0 {
		return call.Unavailable("%v", err)
	} else if err != nil {
		// The client knows by the missing checksum.
		a.options.Log.Warn("a backup broke off", "error", err)
	}
	return nil
}
