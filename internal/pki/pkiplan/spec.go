// Package pkiplan turns a declaration of CAs, certificates and kubeconfigs into a plan for
// the files that hold them.
//
// It trusts the declaration, and not the files, whose owners may be unprivileged: it follows
// no link to one. No CA's key is ever replaced but by a rotation that was asked for. A
// renewal keeps the key, so that one atomic write makes it, and a certificate and its key
// match whenever a run stops. No key enters a plan or an error.
package pkiplan

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/gatehouse/gatehouse/internal/files/strictfile"
	"github.com/gatehouse/gatehouse/internal/files/timespan"
)

// Spec is the whole declaration.
type Spec struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Dir is the folder for items that name none, and what their own is relative to.
	Dir         string      `json:"dir"`
	Authorities []Authority `json:"authorities"`
	Servers     []Server    `json:"servers"`
	Clients     []Client    `json:"clients"`
	Presets     struct {
		Kubernetes *Kubernetes `json:"kubernetes"`
	} `json:"presets"`
}

// Place is where an item's files go, whose they are, and on which hosts.
type Place struct {
	Dir         string   `json:"dir"`
	Owner       string   `json:"owner"`
	CreateOwner bool     `json:"createOwner"`
	HostRoles   []string `json:"hostRoles"`
}

// Item is what every key pair has. Its files are NAME.crt and NAME.key.
type Item struct {
	Name string `json:"name"`
	Place
	KeyType  string        `json:"keyType"`
	Lifetime timespan.Span `json:"lifetime"`
}

func (i *Item) file(suffix string) string { return filepath.Join(i.Dir, i.Name+suffix) }

// Authority is a CA: made here, or with a CertFile brought.
type Authority struct {
	Item
	CommonName string `json:"commonName"`
	Rotation   string `json:"rotation"`
	CertFile   string `json:"certFile"`
	KeyFile    string `json:"keyFile"`
	// Copies are for the components that sign with it.
	Copies []Place `json:"copies"`
}

// The steps of a rotation.
const (
	prepare  = "prepare"
	switched = "switch"
	finish   = "finish"
)

// Server is a serving certificate.
type Server struct {
	Item
	Authority string   `json:"authority"`
	Hosts     []string `json:"hosts"`
}

// Client is a component's client certificate.
type Client struct {
	Item
	Authority  string      `json:"authority"`
	User       string      `json:"user"`
	Groups     []string    `json:"groups"`
	Kubeconfig *Kubeconfig `json:"kubeconfig"`
}

// Kubeconfig asks for NAME.kubeconfig too. It trusts the authority Trust, or CAFile, or else
// the client's own authority.
type Kubeconfig struct {
	Server string `json:"server"`
	Trust  string `json:"trust"`
	CAFile string `json:"caFile"`
}

// Load reads a declaration, and completes it.
func Load(path string) (*Spec, error) {
	s := &Spec{}
	_, err := strictfile.Read(path, s)
	if errors.As(err, new(*fs.PathError)) {
		return nil, err
	}
	if err == nil {
		err = s.Complete(filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not valid:\n  %s", path, strings.ReplaceAll(err.Error(), "\n", "\n  "))
	}
	return s, nil
}
