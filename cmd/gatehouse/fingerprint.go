package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/cmd/internal/signin"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func fingerprintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fingerprint",
		Short: "Print the fingerprint by which others verify the gateway at their login",
		Args:  arguments(0),
	}
	target := targetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		place, err := target.Place()
		if err != nil {
			return err
		}
		gateway, err := client.Anonymous(place, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		info, err := gateway.LoginInfo(cmd.Context())
		if err != nil {
			return err
		}
		if info.CA == "" {
			return errors.New("the system's roots verify this gateway, so a login needs no fingerprint")
		}
		bundle, err := pki.ParseCertificates("the gateway's CA", []byte(info.CA))
		if err != nil {
			return err
		}
		// While a CA is being rotated, only one of the bundle signs.
		for _, ca := range bundle {
			if signin.Verifies(cmd.Context(), place, ca) {
				fingerprint := signin.Fingerprint(ca)
				remark(cmd, "Others sign in with: gatehouse login %s --fingerprint %s", output.ShellWord(place.URL), fingerprint)
				return emit(cmd, []byte(fingerprint+"\n"))
			}
		}
		return errors.New("none of the gateway's CAs verifies it at this address; " +
			"if a load balancer has a certificate of its own, set tls.caFile to its CA")
	}
	return cmd
}
