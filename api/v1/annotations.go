package v1

// The annotations in which the gateway records whose namespace an object of its store
// belongs to. What a client writes into them is ignored.
const (
	// ClusterAnnotation is the default cluster's name.
	ClusterAnnotation = GroupName + "/cluster"
	// ClusterUIDAnnotation is the UID of that cluster's namespace kube-system.
	ClusterUIDAnnotation = GroupName + "/cluster-uid"
	// NamespaceUIDAnnotation is the UID of the object's namespace there.
	NamespaceUIDAnnotation = GroupName + "/namespace-uid"
)
