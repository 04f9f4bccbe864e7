package lab

import (
	"fmt"
	"strings"
)

// Member is where one member of an etcd cluster listens, and where its peers look for it.
type Member struct{ Client, Peer, AdvertisedPeer string }

// StartMembers starts an etcd cluster, and does not wait for it. Clients need a certificate.
// Peers speak plain HTTP, so that a relay can tell whose a connection is.
func (l *Lab) StartMembers(members []Member) (all []*Etcd, _ error) {
	ca, err := NewAuthority()
	if err != nil {
		return nil, err
	}
	f, client := &files{}, Etcd{}
	f.dir, f.err = l.NewDir("etcd")
	client.CAFile = f.write("ca.crt", ca.Pair.Cert)
	client.CertFile, client.KeyFile = f.pair("client", func() (Pair, error) { return ca.Client("etcd-client") })
	cert, key := f.pair("server", func() (Pair, error) { return ca.Server() })
	var cluster []string
	for i, m := range members {
		cluster = append(cluster, fmt.Sprintf("m%d=http://%s", i, m.AdvertisedPeer))
	}
	for i := 0; i < len(members) && f.err == nil; i++ {
		e, m := client, members[i]
		e.Addr = m.Client
		e.Process, f.err = l.Start(f.dir, "etcd", fmt.Sprintf("--name=m%d", i),
			"--unsafe-no-fsync", "--log-level=warn", "--enable-grpc-gateway=false",
			"--auto-compaction-retention=1m", "--listen-client-urls="+e.URL(), "--advertise-client-urls="+e.URL(),
			"--cert-file="+cert, "--key-file="+key, "--trusted-ca-file="+e.CAFile, "--client-cert-auth",
			"--listen-peer-urls=http://"+m.Peer, "--initial-advertise-peer-urls=http://"+m.AdvertisedPeer,
			"--initial-cluster="+strings.Join(cluster, ","))
		all = append(all, &e)
	}
	return all, f.err
}
