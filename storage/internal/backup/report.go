package backup

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// tally is where the result differs from the backup, by folder, and from the store.
type tally struct {
	kept, leftOut map[string]int
	removed       int
	// missing counts what was taken as deleted by its absence alone.
	missing int
}

func (m *merger) report(log *slog.Logger, from backupfile.Header) {
	tell := func(message string, counts map[string]int, folders ...string) {
		var fields []slog.Attr
		for _, folder := range folders {
			if counts[folder] > 0 {
				fields = append(fields, slog.Int(folder, counts[folder]))
			}
		}
		if len(fields) > 0 {
			log.LogAttrs(context.Background(), slog.LevelInfo, message, fields...)
		}
	}
	tell("Kept from the store, as revoked, denied or disabled", m.kept,
		registry.RevocationsResource, registry.DenyRulesResource, registry.UsersResource)
	tell("Left out of the backup, as revoked, deleted or dropped", m.leftOut,
		registry.TokensResource, registry.SSHKeysResource, registry.UsersResource,
		registry.GrantsResource, registry.RecordingsFolder, registry.ClustersResource, registry.FleetBindingsResource,
		registry.GrantPoliciesResource, registry.ApprovalsResource, registry.PasskeysResource)
	if m.removed > 0 {
		log.Info("Removed what the backup does not have", "keys", m.removed)
	}
	if n := m.leftOut[seal.Folder]; n > 0 {
		log.Warn("The data folder's seal key does not open the backup's renewed tokens; "+
			"if `gatehouse doctor` finds a cluster's token expired, enroll it again", "tokens", n)
	}
	since, cure := from.Time.Format(time.RFC3339), "Revoke them again"
	if !m.options.DropTokens {
		cure += ", or restore with --drop-tokens to end every token"
	}
	switch {
	case m.known < from.Revision:
		log.Warn(fmt.Sprintf("This store does not know all that happened where the backup was taken. "+
			"Tokens, certificates, SSH keys, passkeys and users "+
			"that were revoked, deleted or disabled there after %s come back. %s", since, cure))
	case m.options.Undelete:
		log.Warn(fmt.Sprintf("Users, SSH keys and passkeys that were deleted after %s come back, with their credentials. "+
			"So do revoked tokens that the store does not remember, such as those revoked at a full quota; --drop-tokens ends them", since))
	}
	if m.missing > 0 {
		log.Warn("Some of the backup's users, SSH keys or tokens were left out because the store no longer has them. "+
			"If the store was itself put back from a snapshot, restore again with --undelete, "+
			"and repeat later revocations", "keys", m.missing)
	}
	log.Info("Groups, roles, bindings and admission policies are as they were at " + since)
}
