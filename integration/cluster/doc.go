// Package cluster holds the tests that need a real control plane: etcd, kube-apiserver and kube-controller-manager.
//
// They share one, and most share a gateway in front of it, so each keeps to names of its own. A few start a control plane for
// themselves. Some also run kubectl, helm, the kubelet, kube-scheduler, Prometheus, OpenSSH or Chromium.
package cluster
