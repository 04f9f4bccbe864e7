// Package integration holds black-box tests: the built gateway, driven by real clients. Each folder's tests need something else:
//
//   - standalone: the binary, with mock upstreams and no control plane
//   - cluster: a real control plane, which they share
//   - load: the machine to themselves, for faults under load and for benchmarks
//   - release: fresh clones of what is committed, and root
//
// They trust nothing of the gateway's insides. A mock upstream stands in only to
// cause faults and to show what an upstream received. A missing program fails them.
package integration
