package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/server"
)

func doctorCommand() *cobra.Command {
	var options server.Options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the configuration, certificates, etcd, clusters and rights, and say how to fix each fault",
		Long: "Check the configuration, the certificates, etcd, each cluster, each component's rights and each service.\n" +
			"With --config, --upstream-kubeconfig or --data-dir, as `serve` gets them, it checks from this host, whether\n" +
			"or not the gateway runs. Without them it asks the gateway of the current context.\n" +
			"With --login it takes you through one sign-on and one refresh instead, and shows the claims, the name and the groups.\n" +
			"It changes nothing, and fails if a check does.",
		Args: arguments(0),
	}
	inputFlags(cmd, &options)
	target := targetFlags(cmd)
	format := addChoice(cmd, "output", "o", "the format", "text", "json", "yaml")
	login := cmd.Flags().Bool("login", false, "try a sign-on at login.provider: that of --config, or else the running gateway's")
	device := cmd.Flags().Bool("device", false, "with --login, sign in on another device")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // The findings say it better.
		var findings []finding.Finding
		switch {
		case *device && !*login:
			return errors.New("--device goes with --login")
		case *login:
			if findings, err = tryLogin(cmd, options, *target, *device); err != nil {
				return err
			}
		case options.ConfigFile+options.UpstreamKubeconfig+options.DataDir != "":
			findings = server.Diagnose(cmd.Context(), options)
		default:
			gateway, err := connectToOwnAPI(cmd, *target)
			if err == nil {
				findings, err = gateway.Diagnose(cmd.Context())
			}
			if err != nil {
				return fmt.Errorf("%w\nTo check without a running gateway, give the doctor --config FILE or --data-dir DIR", err)
			}
		}
		return report(cmd, findings, format.value)
	}
	return cmd
}

func report(cmd *cobra.Command, findings []finding.Finding, format string) (err error) {
	var text strings.Builder
	count := map[finding.Result]int{}
	for _, f := range findings {
		count[f.Result]++
		fmt.Fprintf(&text, "%-8s %s\n", output.Line(string(f.Result)),
			strings.ReplaceAll(output.Lines(f.Check+": "+f.Detail), "\n", "\n         "))
		if f.Cure != "" {
			fmt.Fprintf(&text, "         cure: %s\n", output.Line(f.Cure))
		}
	}
	if format == "text" {
		err = emit(cmd, []byte(text.String()))
	} else {
		err = output.Data(cmd.OutOrStdout(), format, findings)
	}
	if err == nil && count[finding.Failed] > 0 {
		return fmt.Errorf("%d of %d checks failed", count[finding.Failed], len(findings))
	}
	remark(cmd, "No check failed, and %d warned.", count[finding.Warning])
	return err
}
