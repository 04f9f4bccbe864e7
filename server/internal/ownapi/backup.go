package ownapi

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// serveBackup streams the store. No role suffices for it, and it never has the CA's key, which would
// make a certificate that can be revoked into one that cannot. The command adds that from the data folder.
func (a *API) serveBackup(c *call.Call) error {
	if !c.Caller.Credential.BreakGlass || c.Requested != nil {
		return call.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden,
			"user %q may not read the gateway's backup, which is for %s alone; run `gatehouse backup` where the data folder is", c.Caller.User.Name, identity.Admin)
	}
	if c.Request.Method != http.MethodGet {
		return call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "%q can only be read", c.Info.Path)
	}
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
