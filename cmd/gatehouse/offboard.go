package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

func userOffboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "offboard NAME", Short: "Disable a user, end all that they hold, and list what they leave in the clusters", Args: arguments(1),
		Long: "Disable a user, and end their sessions, grants, tokens, certificates, SSH keys and passkeys. Then list the bindings that\n" +
			"name them and the service-account tokens that they minted, each with the command that removes it. It can be repeated.",
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "show all of that, and change nothing")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		o := &offboarding{cmd: cmd, gateway: gateway, user: args[0], dryRun: *dryRun}
		if err := o.disable(); err != nil {
			return err
		}
		// One that fails must not keep the others from being done.
		return errors.Join(o.endHoldings(), o.listBindings(), o.listMintedTokens(), o.err)
	})
}

type offboarding struct {
	cmd     *cobra.Command
	gateway *client.Client
	user    string
	dryRun  bool
	// held is from before the user was disabled, which ends their sessions.
	held []client.Holding
	// err is the first failure to print.
	err error
}

func (o *offboarding) print(format string, args ...any) {
	o.err = cmp.Or(o.err, emit(o.cmd, []byte(output.Line(fmt.Sprintf(format, args...))+"\n")))
}

func (o *offboarding) disable() error {
	ctx := o.cmd.Context()
	known, err := o.gateway.HasUser(ctx, o.user)
	if err == nil && !known {
		remark(o.cmd, "Warning: no User has the name %q. If it is misspelt, `user enable` undoes this.", o.user)
	}
	o.held, _ = o.gateway.HoldingsOf(ctx, o.user) // They are asked for again.
	if o.dryRun {
		o.print("Would disable the user %q.", o.user)
		return err
	}
	if _, err := o.gateway.DisableUser(ctx, o.user); err != nil {
		return err
	}
	o.print("Disabled the user %q.", o.user)
	return nil
}

func (o *offboarding) endHoldings() error {
	// Again, for what they have made since.
	now, err := o.gateway.HoldingsOf(o.cmd.Context(), o.user)
	if err != nil {
		return fmt.Errorf("the user's credentials and grants could not be listed: %w", err)
	}
	seen := map[[2]string]bool{}
	for _, h := range slices.Concat(o.held, now) {
		if seen[[2]string{h.Kind, h.Name}] {
			continue
		}
		seen[[2]string{h.Kind, h.Name}] = true
		if o.dryRun {
			o.print("Would end the %s %s.", h.Kind, h.Name)
		} else if failure := h.End(o.cmd.Context()); failure != nil {
			err = errors.Join(err, fmt.Errorf("the %s %s could not be ended: %w", h.Kind, h.Name, failure))
		} else {
			o.print("Ended the %s %s.", h.Kind, h.Name)
		}
	}
	return err
}

func (o *offboarding) listBindings() error {
	report, rights, err := o.gateway.AccessReport(o.cmd.Context(), url.Values{"user": {o.user}, "use": {"false"}}, progressOf(o.cmd))
	if err != nil {
		return fmt.Errorf("the bindings that name the user could not be listed: %w", err)
	}
	left := map[string]string{}
	for _, r := range rights {
		if r.Remove != nil {
			left[commandLine(r.Remove)] = fmt.Sprintf("%s gives them %s in %s", r.Binding, r.Role,
				cmp.Or(r.Cluster, "the clusters that come to match"))
		}
	}
	o.list("bindings that name them", left)
	if report.Unread != nil {
		return fmt.Errorf("the bindings in %s could not be read; repeat this once they can", strings.Join(report.Unread, ", "))
	}
	return nil
}

func (o *offboarding) listMintedTokens() error {
	left := map[string]string{}
	query := url.Values{"user": {o.user}, "verb": {"create"}, "resource": {"serviceaccounts"}}
	_, err := o.gateway.SearchHistory(o.cmd.Context(), query, 0, func(page historyapi.Page) error {
		note(o.cmd, page.Notes)
		for _, r := range page.Items {
			command := commandLine([]string{"kubectl", "--context", r.Cluster, "delete", "serviceaccount", r.Name, "-n", r.Namespace})
			// One whose client has left may have been minted all the same, but nobody has it.
			if r.Code == http.StatusCreated && r.Subresource == "token" && left[command] == "" {
				left[command] = fmt.Sprintf("a token of %s/%s in %s, last minted at %s", r.Namespace, r.Name,
					cmp.Or(r.Service, r.Cluster), formatTime(r.Time))
			}
		}
		return nil
	})
	if apierrors.IsNotFound(err) {
		remark(o.cmd, "Warning: the history is off, so the service-account tokens that they minted are not known.")
		return nil
	} else if err != nil {
		return fmt.Errorf("the service-account tokens that they minted could not be listed: %w", err)
	}
	o.list("service-account tokens that they minted", left)
	if len(left) > 0 {
		remark(o.cmd, "Only deleting its account ends a token before its time. Create the account again, and restart the pods that use it.")
	}
	return nil
}

// list takes what is left, by the command that removes it.
func (o *offboarding) list(what string, left map[string]string) {
	o.print("")
	o.print("# %d %s", len(left), what)
	for _, command := range slices.Sorted(maps.Keys(left)) {
		o.print("# %s", left[command])
		o.print("%s", command)
	}
}
