package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	execv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/gatehouse/gatehouse/cmd/internal/kubemerge"
	"github.com/gatehouse/gatehouse/cmd/internal/logincache"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
)

func credentialCommand() *cobra.Command {
	var cache string
	cmd := &cobra.Command{
		Use:   "credential URL --cache FILE",
		Short: "Print a login's current token for kubectl, which runs this by itself",
		Args:  arguments(1),
		Long: "Print a login's current token as an ExecCredential, and renew it first if that is due. It never prompts.\n" +
			"`gatehouse login` puts this command into the kubeconfig.",
	}
	cmd.Flags().Var(nameFlag{&cache}, "cache", "the login's `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cache == "" {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		login, err := logincache.File(cache).Current(cmd.Context(), args[0])
		if errors.Is(err, logincache.ErrNone) {
			return fmt.Errorf("%w; run `gatehouse login %s`", err, output.ShellWord(args[0]))
		} else if err != nil {
			return fmt.Errorf("no token from %s: %w", args[0], err)
		}
		if login.Renewed && login.Kubeconfig != "" {
			err := kubemerge.TrustCA(cmd.Context(), login.Kubeconfig, kubemerge.Plugin{URL: args[0], Cache: cache}, login.Place.CA)
			if err != nil {
				remark(cmd, "The gateway's CA could not be brought up to date in %s: %v. Run `gatehouse login`.", login.Kubeconfig, err)
			}
		}
		return output.Data(cmd.OutOrStdout(), "json", execv1.ExecCredential{
			TypeMeta: metav1.TypeMeta{APIVersion: execv1.SchemeGroupVersion.String(), Kind: "ExecCredential"},
			Status:   &execv1.ExecCredentialStatus{Token: login.Token, ExpirationTimestamp: &metav1.Time{Time: login.RenewAt}},
		})
	}
	return cmd
}
