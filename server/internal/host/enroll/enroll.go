// Package enroll gives each of a cluster's components an account and a role of its own.
//
// It trusts the administrator's credential, which it uses once and stores nowhere. It works
// out everything before it changes anything, touches no object and no kubeconfig that it did
// not make, and can be repeated after a failure at any point. Runs on one configuration take turns.
package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/folderlock"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
)

const (
	defaultNamespace = "gatehouse"
	defaultLife      = 30 * 24 * time.Hour
	// lockPatience lets some dozens of runs that were started at once each have their turn.
	lockPatience = 5 * time.Minute
)

// Options is server.Enrollment, which describes the fields.
type Options struct {
	Admin                                  *rest.Config
	ConfigFile, Cluster, Namespace, Server string
	TokenTTL                               time.Duration
	DryRun, Undo, Adopt                    bool
	Report                                 func(change string)
	Force                                  bool
	Remark                                 func(text string)
}

// enrollment is one run.
type enrollment struct {
	Options
	typed   kubernetes.Interface
	objects dynamic.Interface
	file    *configFile
	// credentials is the kubeconfig that an earlier run wrote, and that this one will.
	credentials *credentials
	// justCreated holds the accounts that this run creates. A cluster remembers for some seconds
	// that a token of the one before was good.
	justCreated map[string]bool
	// asked is the life that this run has asked for, or zero if it has issued no token.
	asked time.Duration
}

// Run enrolls a cluster, or undoes that.
func Run(ctx context.Context, options Options) error {
	if !options.DryRun {
		// From reading the configuration to writing it, or one run would drop another's cluster.
		unlock, err := folderlock.Lock(ctx, lockPatience, filepath.Dir(atomicfile.Target(options.ConfigFile)))
		if err != nil {
			return err
		}
		defer unlock()
	}
	e := &enrollment{Options: options, justCreated: map[string]bool{}}
	if err := e.readFiles(); err != nil {
		return err
	}
	if e.Force {
		return e.forget()
	}
	return e.run(ctx)
}

func (e *enrollment) run(ctx context.Context) error {
	if err := e.prepare(); err != nil {
		return err
	}
	if err := e.checkCluster(ctx); err != nil {
		return err
	}
	var members []cluster.Member
	var text []byte
	var err error
	if e.Undo {
		text, err = e.file.without(e.Cluster, e.credentials.path, e.credentials.Replaced)
	} else if text, err = e.file.with(e.Cluster, e.credentials.path); err == nil {
		members, err = e.members(text)
	}
	if err != nil {
		return err
	}
	changes, leftovers, err := e.plan(ctx, members)
	if err != nil {
		return err
	}
	if err := e.checkOwnership(slices.Concat(changes, leftovers)); err != nil {
		return err
	}
	if err := e.applyChanges(ctx, changes); err != nil {
		return err
	}
	if !e.Undo {
		if err := e.establish(ctx, members); err != nil {
			return err
		}
	}
	// Rights go last, so that a running gateway has its new tokens first.
	if err := e.applyChanges(ctx, leftovers); err != nil {
		return err
	}
	if e.file.differs(text) {
		if err := e.step("write "+e.ConfigFile, func() error { return e.file.write(text) }); err != nil {
			return err
		}
	}
	if e.Undo && e.credentials.earlier != nil {
		return e.step("delete "+e.credentials.path, e.credentials.remove)
	}
	return nil
}

// checkOwnership lets a run without the earlier one's kubeconfig only add: the accounts that it
// finds may be another gateway's.
func (e *enrollment) checkOwnership(changes []change) error {
	at := slices.IndexFunc(changes, func(c change) bool { return !strings.HasPrefix(c.text, "create ") })
	if at < 0 || e.credentials.earlier != nil || e.Adopt {
		return nil
	}
	what, _, _ := strings.Cut(changes[at].text, "\n")
	return fmt.Errorf("the namespace %q holds an enrollment that %s does not have as its cluster %q, and this run would %s; "+
		"check --config and --cluster, choose another --namespace, or say with --adopt that it is this gateway's",
		e.Namespace, e.ConfigFile, e.Cluster, what)
}

// step makes a change, unless this is a dry run, and reports it.
func (e *enrollment) step(change string, do func() error) error {
	if !e.DryRun {
		if err := do(); err != nil {
			what, _, _ := strings.Cut(change, "\n")
			return fmt.Errorf("could not %s: %w; fix that and run the command again", what, err)
		}
	}
	e.Report(change)
	return nil
}

func (e *enrollment) readFiles() (err error) {
	if e.file, err = readConfigFile(e.ConfigFile); err != nil {
		return err
	}
	if e.Cluster, err = e.file.choose(e.Cluster); err != nil {
		return err
	}
	e.credentials, err = e.findCredentials()
	return err
}

func (e *enrollment) prepare() (err error) {
	switch {
	case e.Admin.Insecure:
		return errors.New("the kubeconfig sets insecure-skip-tls-verify, and the gateway sends only to a verified server; " +
			"set certificate-authority instead")
	case kubeconfig.ClusterOf(e.Admin.Host) != "":
		return fmt.Errorf("the context's server %s is a gateway's; name the cluster's own kubeconfig with --kubeconfig", e.Admin.Host)
	case e.TokenTTL != 0 && e.TokenTTL < renewal.MinLife:
		return fmt.Errorf("the tokens must last at least %s, the least that Kubernetes issues", renewal.MinLife)
	}
	e.Server = strings.TrimSuffix(cmp.Or(e.Server, e.credentials.Server, e.Admin.Host), "/")
	if !strings.HasPrefix(e.Server, "https://") {
		return errors.New("the API server's address must begin with https://")
	}
	earlier := e.credentials.Namespace
	e.Namespace = cmp.Or(e.Namespace, earlier, defaultNamespace)
	if len(validation.IsDNS1123Label(e.Namespace)) > 0 {
		return fmt.Errorf("%q is not a namespace's name", e.Namespace)
	} else if earlier != "" && earlier != e.Namespace {
		return fmt.Errorf("cluster %q is enrolled in the namespace %q; undo that first, or its accounts would be left behind",
			e.Cluster, earlier)
	}
	admin := rest.CopyConfig(e.Admin)
	admin.QPS, admin.Timeout, admin.UserAgent = -1, 30*time.Second, "gatehouse/enroll"
	admin.WarningHandlerWithContext = rest.NoWarnings{} // Each shortened token brings one, and remarkOnLife says it once.
	if e.typed, err = kubernetes.NewForConfig(admin); err == nil {
		e.objects, err = dynamic.NewForConfig(admin)
	}
	return err
}

// members returns the components that need an account under the configuration to be.
func (e *enrollment) members(text []byte) (members []cluster.Member, _ error) {
	settings, err := config.Parse(e.ConfigFile, text, config.Flags{})
	if err != nil {
		return nil, err
	}
	for _, c := range settings.Clusters {
		switch {
		case c.Name != e.Cluster:
			continue
		case c.Kubeconfig != e.credentials.path:
			return nil, fmt.Errorf("%s uses YAML aliases where the cluster's kubeconfig would go; write that cluster out", e.ConfigFile)
		case c.Handoff == config.RequestHeader && c.FrontProxy.CertFile == "":
			return nil, fmt.Errorf("%s.frontProxy is missing: with handoff: requestHeader, an enrolled kubeconfig holds no certificate",
				c.Key)
		}
		if err := cluster.CheckMembers(c); err != nil {
			return nil, err
		}
		for _, m := range cluster.Members(c) {
			if m.Kubeconfig == "" {
				members = append(members, m)
			}
		}
	}
	if len(members) == 0 {
		return nil, fmt.Errorf("each component of cluster %q brings its own kubeconfig, so there is nothing to enroll", e.Cluster)
	}
	return members, nil
}
