package identity

import "net/netip"

// NetworkOf is what tells strangers apart: an IPv4 address, or the /64 that an IPv6 client
// usually has whole.
func NetworkOf(client netip.Addr) netip.Prefix {
	network, _ := client.Prefix(min(64, client.BitLen())) // It fails only for more bits than the address has.
	return network
}
