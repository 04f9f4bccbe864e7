// Package localhost tells the hosts to which plain HTTP may carry a secret.
//
// It trusts the name "localhost" to resolve to this machine, and looks no name up.
package localhost

import "net"

// Is reports whether a URL's host name is "localhost" or a loopback address.
func Is(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
