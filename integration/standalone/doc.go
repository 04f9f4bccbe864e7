// Package standalone holds the tests that need no control plane: the built gateway alone, or in front of mock upstreams.
//
// Some also run kubectl, etcd, ssh-keygen, Prometheus or promtool, and one mounts a tmpfs in a user namespace.
package standalone
