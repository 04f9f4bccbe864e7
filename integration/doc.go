// Package integration holds black-box tests: the built gateway, driven by real
// clients, in front of a real API server that the tests share.
//
// They trust nothing of the gateway's insides. A mock upstream stands in only to
// cause faults and to show what an upstream received. A missing program fails them.
package integration
