// Package load holds what needs the machine to itself: the test of faults under load, and the benchmarks.
//
// They run a control plane, etcd clusters and replicas of the gateway, and some benchmarks also HAProxy. Other tests that run
// at the same time spoil their timing.
package load
