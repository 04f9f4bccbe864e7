// Package kubemerge puts a gateway's contexts into the user's kubeconfig, and finds them there.
//
// It trusts that kubeconfig, as kubectl does, and of the gateway only its clusters' names. It
// changes no entry but those of a login at that gateway, keeps comments and unknown fields, and
// writes nothing unless every other entry reads the same afterwards.
package kubemerge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Kubeconfig is the user's, of one file or of several.
type Kubeconfig struct {
	target client.Target
	merged *clientcmdapi.Config
	// locked is the file whose lock is held, if any.
	locked string
}

// Open reads it. A file that does not exist counts as empty.
func Open(target client.Target) (*Kubeconfig, error) {
	k := &Kubeconfig{target: target}
	return k, k.load()
}

func (k *Kubeconfig) load() (err error) {
	if k.merged, err = k.target.Rules().Load(); errors.Is(err, fs.ErrNotExist) {
		k.merged, err = clientcmdapi.NewConfig(), nil
	}
	return err
}

// Plugin is a login as a kubeconfig names it: the arguments of `gatehouse credential`.
type Plugin struct{ URL, Cache string }

func (p Plugin) args() []string { return []string{"credential", p.URL, "--cache", p.Cache} }

func pluginOf(user *clientcmdapi.AuthInfo) (p Plugin, _ bool) {
	if user == nil || user.Exec == nil || len(user.Exec.Args) != len(p.args()) {
		return Plugin{}, false
	}
	p = Plugin{URL: user.Exec.Args[1], Cache: user.Exec.Args[3]}
	return p, slices.Equal(user.Exec.Args, p.args())
}

// Logins returns those at a gateway. With no URL it is that of the context, or else all.
func (k *Kubeconfig) Logins(gatewayURL string) (found []Plugin) {
	if c := k.merged.Contexts[cmp.Or(k.target.Context, k.merged.CurrentContext)]; gatewayURL == "" && c != nil {
		if p, ok := pluginOf(k.merged.AuthInfos[c.AuthInfo]); ok {
			return []Plugin{p}
		}
	}
	if gatewayURL == "" && k.target.Context != "" {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(k.merged.AuthInfos)) {
		if p, ok := pluginOf(k.merged.AuthInfos[name]); ok && (gatewayURL == "" || p.URL == gatewayURL) && !slices.Contains(found, p) {
			found = append(found, p)
		}
	}
	return found
}

// Places returns the ways in which the kubeconfig's contexts verify a gateway.
func (k *Kubeconfig) Places(gatewayURL string) (places []client.Place) {
	for _, name := range slices.Sorted(maps.Keys(k.merged.Contexts)) {
		cluster := k.merged.Clusters[k.merged.Contexts[name].Cluster]
		if cluster == nil {
			continue
		}
		if address, _ := client.GatewayURL(cluster.Server); address != gatewayURL {
			continue
		}
		target := client.Target{Kubeconfig: k.target.Kubeconfig, Context: name}
		if place, err := target.Place(); err == nil && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return places
}

// userName is that of the login's entry: the one that is there, or a free one.
func (k *Kubeconfig) userName(gatewayURL string) string {
	return firstFitting("gatehouse:"+hostOf(gatewayURL), "", func(name string) bool {
		p, ok := pluginOf(k.merged.AuthInfos[name])
		return k.merged.AuthInfos[name] == nil || ok && p.URL == gatewayURL
	})
}

func hostOf(gatewayURL string) string { return strings.TrimPrefix(gatewayURL, "https://") }

// firstFitting tries a name, then the name and a suffix, and then that with numbers.
func firstFitting(name, suffix string, fits func(string) bool) string {
	candidate := name
	for n := 1; !fits(candidate); n++ {
		candidate = name + suffix
		if n > 1 {
			candidate = fmt.Sprintf("%s%s-%d", name, suffix, n)
		}
	}
	return candidate
}

// FileFor returns the file that a gateway's login goes into: the one that has it, or else kubectl's choice.
func (k *Kubeconfig) FileFor(gatewayURL string) (string, error) {
	file := k.target.Rules().GetDefaultFilename()
	if user := k.merged.AuthInfos[k.userName(gatewayURL)]; user != nil {
		file = user.LocationOfOrigin
	}
	if file == "" {
		return "", errors.New("KUBECONFIG names no file; pass --kubeconfig")
	}
	return filepath.Abs(file)
}

// Login is what is merged.
type Login struct {
	Place   client.Place
	Cache   string
	Marking kubeconfig.Marking
	// Clusters are the gateway's, the preferred one first; the own API is one of them.
	Clusters []string
	// Prune drops the contexts that an earlier login has added for any other cluster.
	Prune bool
}

// Result is the login's contexts, in the order of its clusters.
type Result struct {
	Contexts []string
	// Current is the kubeconfig's current context, which is set only if there was none, or that one is dropped.
	Current string
	Dropped []string
}

// Merge writes a login into the file that FileFor has named.
func (k *Kubeconfig) Merge(ctx context.Context, file string, login Login) (result Result, _ error) {
	command, err := executablePath()
	if err != nil {
		return Result{}, err
	}
	err = k.Locked(ctx, file, func() error {
		var entries *clientcmdapi.Config
		entries, result = k.entries(login, command)
		var gone removals
		if login.Prune {
			gone = k.prune(file, login, entries, &result)
		}
		return rewrite(file, entries, gone)
	})
	return result, err
}

// TrustCA gives the clusters of a login in one file its present CAs, unless they have them or name a file of their own.
func TrustCA(ctx context.Context, file string, plugin Plugin, ca string) error {
	k, err := Open(client.Target{Kubeconfig: file})
	if err != nil || len(k.withOtherCA(plugin, ca).Clusters) == 0 {
		return err
	}
	return k.Locked(ctx, file, func() error { return rewrite(file, k.withOtherCA(plugin, ca), nil) })
}

func (k *Kubeconfig) withOtherCA(plugin Plugin, ca string) *clientcmdapi.Config {
	entries := clientcmdapi.NewConfig()
	for _, c := range k.merged.Contexts {
		cluster := k.merged.Clusters[c.Cluster]
		if p, _ := pluginOf(k.merged.AuthInfos[c.AuthInfo]); p != plugin || cluster == nil || clusterAt(plugin.URL, cluster) == "" {
			continue
		}
		if had := string(cluster.CertificateAuthorityData); had != "" && ca != "" && had != ca {
			entries.Clusters[c.Cluster] = cluster.DeepCopy()
			entries.Clusters[c.Cluster].CertificateAuthorityData, entries.Clusters[c.Cluster].LocationOfOrigin = []byte(ca), ""
		}
	}
	return entries
}

// entries returns what has to be added or replaced. A context that is there stays as its user has set it.
func (k *Kubeconfig) entries(login Login, command string) (*clientcmdapi.Config, Result) {
	place, entries, result := login.Place, clientcmdapi.NewConfig(), Result{Current: k.merged.CurrentContext}
	user := k.userName(place.URL)
	entries.AuthInfos[user] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: command, Args: Plugin{place.URL, login.Cache}.args(),
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode, InstallHint: "Install gatehouse, and run: gatehouse login " + place.URL,
	}}
	prefix := "gatehouse:" + hostOf(place.URL) + "/"
	// An earlier login's other clusters get this one's credential too, and may have no mark yet.
	for cluster, there := range k.merged.Clusters {
		if name := clusterAt(place.URL, there); name != "" && strings.HasPrefix(cluster, prefix) && k.contextOf(cluster, user) != "" {
			entries.Clusters[cluster] = login.entry(name)
		}
	}
	for _, name := range login.Clusters {
		cluster := firstFitting(prefix+name, "", func(cluster string) bool {
			return k.merged.Clusters[cluster] == nil || clusterAt(place.URL, k.merged.Clusters[cluster]) == name
		})
		entries.Clusters[cluster] = login.entry(name)
		context := k.contextOf(cluster, user)
		if context == "" {
			context = firstFitting(name, "@"+hostOf(place.URL), func(name string) bool { return k.merged.Contexts[name] == nil })
			entries.Contexts[context] = &clientcmdapi.Context{Cluster: cluster, AuthInfo: user}
		}
		result.Contexts = append(result.Contexts, context)
	}
	if result.Current == "" {
		entries.CurrentContext, result.Current = result.Contexts[0], result.Contexts[0]
	}
	return entries, result
}

// prune returns the login's entries in a file whose clusters the gateway no longer names. A cluster's entry stays
// while a context with another user needs it. No other cluster takes the place of a current context that goes.
func (k *Kubeconfig) prune(file string, login Login, entries *clientcmdapi.Config, result *Result) removals {
	gone, user, prefix := removals{}, k.userName(login.Place.URL), "gatehouse:"+hostOf(login.Place.URL)+"/"
	inFile := func(origin string) bool {
		path, err := filepath.Abs(origin)
		return err == nil && path == file
	}
	needed := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(k.merged.Contexts)) {
		context := k.merged.Contexts[name]
		cluster := k.merged.Clusters[context.Cluster]
		isOfLogin := cluster != nil && context.AuthInfo == user && strings.HasPrefix(context.Cluster, prefix)
		if !isOfLogin || !inFile(context.LocationOfOrigin) || clusterAt(login.Place.URL, cluster) == "" ||
			slices.Contains(login.Clusters, clusterAt(login.Place.URL, cluster)) {
			needed[context.Cluster] = true
			continue
		}
		gone["contexts"], gone["clusters"] = append(gone["contexts"], name), append(gone["clusters"], context.Cluster)
		if name == result.Current {
			result.Current = result.Contexts[slices.Index(login.Clusters, routes.OwnAPIName)]
			entries.CurrentContext = result.Current
		}
	}
	gone["clusters"] = slices.DeleteFunc(gone["clusters"], func(name string) bool { return needed[name] })
	for _, name := range gone["clusters"] {
		delete(entries.Clusters, name)
	}
	result.Dropped = gone["contexts"]
	return gone
}

func (l Login) entry(cluster string) *clientcmdapi.Cluster {
	entry := l.Marking.Entry(l.Place.URL, cluster)
	entry.TLSServerName = cmp.Or(l.Place.ServerName, entry.TLSServerName)
	entry.CertificateAuthorityData, entry.ProxyURL = []byte(l.Place.CA), l.Place.Proxy
	return entry
}

// clusterAt returns the name of the gateway's cluster that an entry leads to, however it is marked, or "".
func clusterAt(gatewayURL string, entry *clientcmdapi.Cluster) string {
	if address, _ := client.GatewayURL(entry.Server); address != gatewayURL {
		return ""
	}
	return kubeconfig.ClusterOf(entry.Server)
}

// contextOf finds a context however it has been renamed, and prefers the current one.
func (k *Kubeconfig) contextOf(cluster, user string) string {
	var found []string
	for name, c := range k.merged.Contexts {
		if c.Cluster == cluster && c.AuthInfo == user {
			found = append(found, name)
		}
	}
	switch {
	case len(found) == 0:
		return ""
	case slices.Contains(found, k.merged.CurrentContext):
		return k.merged.CurrentContext
	}
	return slices.Min(found)
}

// executablePath is absolute, since editors and dashboards have another PATH. It prefers the name on
// PATH, which a package manager keeps across upgrades.
func executablePath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if onPath, err := exec.LookPath(filepath.Base(os.Args[0])); err == nil && filepath.IsAbs(onPath) {
		one, _ := os.Stat(self)
		if other, _ := os.Stat(onPath); os.SameFile(one, other) {
			return onPath, nil
		}
	}
	return self, nil
}

// ClustersOf returns the names in a gateway's template, the current one first; or, if the login is
// limited to some, those. The own API is among them.
func ClustersOf(template client.Template, limit []string) ([]string, error) {
	config, err := clientcmd.Load(template)
	if err != nil {
		return nil, fmt.Errorf("reading the gateway's clusters: %w", err)
	}
	if len(limit) == 0 {
		limit = append([]string{config.CurrentContext}, slices.Sorted(maps.Keys(config.Contexts))...)
	}
	var names []string
	for _, name := range slices.Concat(limit, []string{routes.OwnAPIName}) {
		if config.Contexts[name] != nil && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("the gateway names no context")
	}
	return names, nil
}
