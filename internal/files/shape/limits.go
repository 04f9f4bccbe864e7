package shape

// ForOwnAPI is the limit on a request's body at the gateway's own API. Policy, which only administrators write, may be
// larger than what anyone can send. Commands hold manifests to the same.
func ForOwnAPI(resource string) Size {
	switch resource {
	case "roles", "clusterroles", "rolebindings", "clusterrolebindings", "denyrules", "admissionpolicies", "fleetbindings",
		"grantpolicies", "users":
		return Size{Bytes: 1 << 20, Nodes: 50_000, Depth: 32}
	}
	return Size{Bytes: 256 << 10, Nodes: 10_000, Depth: 32}
}
