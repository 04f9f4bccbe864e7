package condition

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

const maxNetworks = 1000

func parseNetworks(path *field.Path, written []string) (networks []netip.Prefix, errs field.ErrorList) {
	if errs := checkLength(path, len(written), maxNetworks); errs != nil {
		return nil, errs
	}
	for i, text := range written {
		network, err := netip.ParsePrefix(text)
		if one, notOne := netip.ParseAddr(text); notOne == nil && !strings.Contains(text, "%") {
			network, err = netip.PrefixFrom(one, one.BitLen()), nil
		}
		const mappedBits = 96
		if network.Addr().Is4In6() && network.Bits() >= mappedBits {
			network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
		}
		switch at := path.Index(i); {
		case err != nil:
			errs = append(errs, field.Invalid(at, text, "must be a network such as 192.0.2.0/24 or 2001:db8::/32, or one address"))
		case network != network.Masked():
			errs = append(errs, field.Invalid(at, text,
				"has bits set beyond its length; write "+network.Masked().String()+" for the network, or the address alone"))
		case network.Addr().IsMulticast(), network.Addr().IsUnspecified() && network.IsSingleIP():
			errs = append(errs, field.Invalid(at, text, "no request comes from there"))
		}
		networks = append(networks, network)
	}
	return networks, errs
}

// cover reports whether some networks together hold all of another.
func cover(networks []netip.Prefix, whole netip.Prefix) bool {
	within := slices.DeleteFunc(slices.Clone(networks), func(n netip.Prefix) bool { return !n.Overlaps(whole) })
	if len(within) == 0 {
		return false
	}
	if slices.ContainsFunc(within, func(n netip.Prefix) bool { return n.Bits() <= whole.Bits() }) {
		return true
	}
	bits, bytes := whole.Bits(), whole.Addr().AsSlice()
	bytes[bits/8] |= 0x80 >> (bits % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return cover(within, netip.PrefixFrom(whole.Addr(), bits+1)) && cover(within, netip.PrefixFrom(upper, bits+1))
}

func (s *Set) describeNetworks() string { return "from " + shortList(s.networks) }
