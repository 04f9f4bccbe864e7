package sanitize

import (
	"net/netip"
	"slices"
	"strings"
)

// Networks is a set of address ranges.
type Networks []netip.Prefix

// Contain reports whether an address is in any of the ranges.
func (n Networks) Contain(addr netip.Addr) bool {
	return slices.ContainsFunc(n, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// forwardedClient walks X-Forwarded-For from the right, as far as trusted proxies
// wrote it. Whatever stands further left is the client's own claim.
func forwardedClient(peer netip.Addr, forwarded []string, trusted Networks) netip.Addr {
	client := peer
	if !trusted.Contain(client) {
		return client
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(forwarded, ","), ",")) {
		hop = strings.TrimSpace(hop)
		addr, err := netip.ParseAddr(hop)
		if withPort, portErr := netip.ParseAddrPort(hop); portErr == nil {
			addr, err = withPort.Addr(), nil
		}
		if err != nil {
			break
		}
		client = addr.Unmap().WithZone("")
		if !trusted.Contain(client) {
			break
		}
	}
	return client
}
