package registry

import "strings"

// RevokedTokensFolder remembers the tokens that were revoked last.
const RevokedTokensFolder = "revoked-accesstokens"

// ClusterNamesFolder has a key NAME/UID for each cluster that a name has led to.
const ClusterNamesFolder = "cluster-names"

// RefreshTokens begins the names of the sealed secrets that are users' at their provider. A UID follows.
const RefreshTokens = "refresh-tokens/"

// CopyFolders returns the folders that hold only copies of objects, each with a final slash.
func CopyFolders() []string { return []string{tokensByUser + "/", sshKeysByHash + "/"} }

// CopyKey returns the second key of a stored object, if it has one and can be read.
func CopyKey(key string, value []byte) (string, bool) {
	var of func([]byte) (string, error)
	switch folder, _, _ := strings.Cut(key, "/"); folder {
	case TokensResource:
		of = tokenCopyKey
	case SSHKeysResource:
		of = sshKeyCopyKey
	default:
		return "", false
	}
	second, err := of(value)
	return second, err == nil
}
