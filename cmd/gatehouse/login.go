package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/kubemerge"
	"github.com/gatehouse/gatehouse/cmd/internal/logincache"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/cmd/internal/signin"
	"github.com/gatehouse/gatehouse/cmd/internal/sshlogin"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// loginRun is one run of `gatehouse login`.
type loginRun struct {
	cmd    *cobra.Command
	target *client.Target
	format *choice

	caFile, fingerprint        string
	device, fresh, ssh, gitHub bool
	prune                      bool
	keyFile, audience          string
	tokenFile, tokenEnv        string
	request                    client.TokenRequest
}

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login [URL]",
		Short: "Sign in, and add the gateway's clusters to your kubeconfig",
		Long: "Sign in with the gateway's provider, an SSH key or a workload's ID token, and add a context for each cluster to\n" +
			"your kubeconfig. kubectl then gets short-lived tokens by itself, until the login ends.\n" +
			"The gateway is the one at URL, or else that of your last login or of the current context.",
	}
	l, flags := &loginRun{cmd: cmd, target: targetFlags(cmd)}, cmd.Flags()
	flags.Var(nameFlag{&l.caFile}, "ca-file",
		"the `FILE` of the CA that verifies URL (default what the kubeconfig has for it, else the system's roots)")
	flags.Var(nameFlag{&l.fingerprint}, "fingerprint", "verify URL by its CA's `SHA256`, as \"gatehouse fingerprint\" prints it")
	flags.BoolVar(&l.device, "device", false, "sign in on another device (default where there is no browser)")
	flags.BoolVar(&l.fresh, "fresh", false, "have the provider ask who you are, whatever session it has")
	flags.BoolVar(&l.prune, "prune", false, "drop the contexts of clusters that are gone, or that you no longer see")
	flags.BoolVar(&l.ssh, "ssh", false, "log in with an SSH key")
	flags.VarP(nameFlag{&l.keyFile}, "key", "i", "with --ssh, a private key's `FILE`, or the public one of a key in ssh-agent "+
		"(default the agent's keys, else id_ed25519, id_ecdsa and id_rsa in ~/.ssh)")
	flags.Var(durationFlag{&l.request.TTL}, "ttl",
		"with --ssh, how long it lasts (default and at most the gateway's login.maxAge, or with -o its authentication.sshLoginTTL)")
	flags.StringArrayVar(&l.request.Scopes, "scope", nil, "with --ssh, limit it to a `SCOPE`, as with \"token create\"")
	flags.StringArrayVar(&l.request.Clusters, "cluster", nil, "with --ssh, limit it to a `CLUSTER`; repeat it for more")
	flags.Var(nameFlag{&l.tokenFile}, "token-file", "exchange the workload's ID token in a `FILE`")
	flags.Var(nameFlag{&l.tokenEnv}, "token-env", "exchange the workload's ID token in the variable of this `NAME`, as GitLab CI gives it")
	flags.BoolVar(&l.gitHub, "github-actions", false, "exchange the ID token of this GitHub Actions job")
	flags.Var(nameFlag{&l.audience}, "audience", "with --github-actions, the ID token's audience (default URL)")
	l.format = addChoice(cmd, "output", "o", "merge, or with an SSH key or for a workload store nothing and print",
		"merge", "token", "kubeconfig")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 1 || len(args) == 1 && args[0] == "" {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return l.run(append(args, "")[0])
	}
	return cmd
}

func (l *loginRun) check(address string) error {
	ways := slices.DeleteFunc([]bool{l.device || l.fresh, l.ssh, l.tokenFile != "", l.tokenEnv != "", l.gitHub},
		func(chosen bool) bool { return !chosen })
	switch {
	case len(ways) > 1:
		return errors.New("choose one way to log in: the provider (--device, --fresh), --ssh, " +
			"--token-file, --token-env or --github-actions")
	case !l.ssh && slices.ContainsFunc([]string{"key", "ttl", "scope", "cluster"}, l.cmd.Flags().Changed):
		return errors.New("--key, --ttl, --scope and --cluster go with --ssh; " +
			"after another login, `gatehouse token create` makes a narrower token")
	case l.prune && (l.format.value != "merge" || len(l.request.Clusters) > 0):
		return errors.New("--prune goes with neither -o nor --cluster")
	case l.audience != "" && !l.gitHub:
		return errors.New("--audience goes with --github-actions")
	case l.format.value != "merge" && !l.ssh && l.tokenFile+l.tokenEnv == "" && !l.gitHub:
		return errors.New("-o goes with --ssh, --token-file, --token-env or --github-actions; " +
			"after another login, `gatehouse token create` prints a token")
	case l.caFile != "" && l.fingerprint != "":
		return errors.New("give --ca-file or --fingerprint, and not both")
	case l.caFile+l.fingerprint != "" && address == "":
		return errors.New("--ca-file and --fingerprint go with a URL; a context has its own CA")
	}
	return nil
}

func (l *loginRun) run(address string) error {
	if err := l.check(address); err != nil {
		return err
	}
	// First, so that a kubeconfig that cannot be read wastes no sign-on.
	config, err := kubemerge.Open(*l.target)
	if err != nil && (l.format.value == "merge" || l.caFile+l.fingerprint == "") {
		return err
	}
	place, err := l.place(config, address)
	if err != nil {
		return err
	}
	gateway, err := client.Anonymous(place, l.cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	workload, err := l.workload(place)
	if err != nil {
		return err
	}
	issued, err := l.logIn(gateway, workload)
	if err != nil {
		return err
	}
	if l.format.value != "merge" {
		return l.print(gateway, issued)
	}
	login := logincache.New(place, issued, workload)
	if err = l.merge(config, gateway, login, issued); err != nil {
		// Nobody holds it, so no logout would find it. If this fails too, it ends by itself.
		_ = login.Revoke(context.WithoutCancel(l.cmd.Context()))
	}
	return err
}

func (l *loginRun) template(gateway *client.Client, issued loginapi.Issued) (client.Template, error) {
	gateway, err := gateway.WithBearer(issued.Token)
	if err != nil {
		return nil, err
	}
	return gateway.Template(l.cmd.Context())
}

func (l *loginRun) print(gateway *client.Client, issued loginapi.Issued) (err error) {
	var template client.Template
	if l.format.value != "token" {
		if template, err = l.template(gateway, issued); err != nil {
			return err
		}
	}
	token := &v1.AccessToken{Spec: v1.AccessTokenSpec{User: issued.User, Clusters: issued.Clusters}}
	token.Name, _ = identity.TokenName(issued.Token)
	token.Status.Token, token.Status.ExpiresAt.Time = issued.Token, issued.ExpiresAt
	return emitToken(l.cmd, token, template)
}

// place finds the gateway, and what verifies it.
func (l *loginRun) place(config *kubemerge.Kubeconfig, address string) (client.Place, error) {
	if address == "" {
		logins := config.Logins("")
		if len(logins) != 1 || l.format.value != "merge" {
			return l.target.Place()
		}
		address = logins[0].URL
	}
	url, err := client.GatewayURL(address)
	switch {
	case err != nil:
		return client.Place{}, err
	case l.fingerprint != "":
		return signin.Pinned(l.cmd.Context(), url, l.fingerprint)
	case l.caFile != "":
		trusted, err := pki.ReadCertificates(l.caFile)
		return client.Place{URL: url, CA: string(pki.Encode(trusted...))}, err
	}
	// A CA that has been chosen never gives way to the system's roots.
	places := config.Places(url)
	if len(places) == 0 {
		places = []client.Place{{URL: url}}
	}
	return signin.FirstVerified(l.cmd.Context(), places...)
}

// workload is nil for a person.
func (l *loginRun) workload(place client.Place) (*signin.Workload, error) {
	switch {
	case l.gitHub:
		return &signin.Workload{GitHubAudience: cmp.Or(l.audience, loginapi.Audience(place.URL))}, nil
	case strings.HasPrefix(l.tokenFile, "eyJ") && strings.Count(l.tokenFile, ".") == 2:
		return nil, errors.New("--token-file needs the name of a file, not the token itself")
	case strings.ContainsAny(l.tokenEnv, ".$="):
		return nil, errors.New("--token-env needs the name of a variable, without $, not the token itself")
	case l.tokenEnv != "":
		return &signin.Workload{TokenEnv: l.tokenEnv}, nil
	case l.tokenFile != "":
		file, err := filepath.Abs(l.tokenFile)
		return &signin.Workload{TokenFile: file}, err
	}
	return nil, nil
}

func (l *loginRun) logIn(gateway *client.Client, workload *signin.Workload) (loginapi.Issued, error) {
	ctx := l.cmd.Context()
	signOn := signin.SignOn{Gateway: gateway, Fresh: l.fresh, Remark: func(format string, args ...any) { remark(l.cmd, format, args...) }}
	switch {
	case workload != nil:
		return workload.Exchange(ctx, gateway)
	case l.device:
		return signOn.OnDevice(ctx)
	case !l.ssh:
		return signOn.Run(ctx)
	}
	keys, err := sshlogin.FindKeys(ctx, l.keyFile, l.cmd.ErrOrStderr())
	if err != nil {
		return loginapi.Issued{}, err
	}
	defer keys.Close()
	l.request.Description, l.request.Login = "SSH login", l.format.value == "merge"
	token, err := sshlogin.LogIn(ctx, gateway, keys, l.request)
	if err != nil {
		return loginapi.Issued{}, err
	}
	if !l.request.Login {
		return loginapi.Issued{
			Token:     token.Status.Token,
			User:      token.Spec.User,
			Clusters:  token.Spec.Clusters,
			ExpiresAt: token.Status.ExpiresAt.Time,
		}, nil
	}
	issued, err := gateway.Renew(ctx, token.Status.Token)
	issued.LoginSecret = token.Status.Token
	return issued, err
}

func (l *loginRun) merge(config *kubemerge.Kubeconfig, gateway *client.Client, login *logincache.Login, issued loginapi.Issued) error {
	template, err := l.template(gateway, issued)
	if err != nil {
		return err
	}
	clusters, err := kubemerge.ClustersOf(template, issued.Clusters)
	if err != nil {
		return err
	}
	file, err := config.FileFor(login.Place.URL)
	if err != nil {
		return err
	}
	ctx := l.cmd.Context()
	login.Kubeconfig = file
	contexts := kubemerge.Login{Place: login.Place, Clusters: clusters, Marking: signin.MarkingFor(ctx, login.Place, template)}
	contexts.Prune = l.prune && len(issued.Clusters) == 0 // A login for some clusters is told of no other.
	var result kubemerge.Result
	// All under one lock: logins that ran at once could each choose a cache, and a logout would find only the last.
	err = config.Locked(ctx, file, func() error {
		cache, err := cacheFor(config, login)
		if err != nil {
			return err
		}
		contexts.Cache = string(cache)
		// The kubeconfig first: if it cannot be written, the login that it has goes on working.
		if result, err = config.Merge(ctx, file, contexts); err != nil {
			return err
		}
		return cache.Save(ctx, login)
	})
	if err != nil {
		return err
	}
	l.report(issued, file, result)
	return nil
}

func (l *loginRun) report(issued loginapi.Issued, file string, result kubemerge.Result) {
	until := ""
	if !issued.LoginExpiresAt.IsZero() {
		until = " until " + formatTime(issued.LoginExpiresAt)
	}
	remark(l.cmd, "Logged in as %q%s.", issued.User, until)
	if issued.Groups != nil {
		remark(l.cmd, "Your groups: %s.", cmp.Or(strings.Join(issued.Groups, ", "), "none"))
	}
	for _, hint := range issued.Hints {
		remark(l.cmd, "%s", hint)
	}
	remark(l.cmd, "Contexts in %s: %s.", file, someOf(result.Contexts))
	if len(result.Dropped) > 0 {
		remark(l.cmd, "Dropped the contexts %s.", someOf(result.Dropped))
	}
	if slices.Contains(result.Contexts, result.Current) {
		remark(l.cmd, "The current one is %s.", result.Current)
	} else {
		remark(l.cmd, "The current one is still %s. To change it: kubectl config use-context %s",
			result.Current, output.ShellWord(result.Contexts[0]))
	}
}

// someOf keeps a fleet's names from filling the screen.
func someOf(names []string) string {
	const most = 20
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func cacheFor(config *kubemerge.Kubeconfig, login *logincache.Login) (logincache.File, error) {
	var named []logincache.File
	for _, plugin := range config.Logins(login.Place.URL) {
		named = append(named, logincache.File(plugin.Cache))
	}
	return logincache.For(login.Place.URL, login.Kubeconfig, named)
}
