package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/signin"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server"
)

// trialAtGateway has a gateway end a sign-on with a report, and make no login.
type trialAtGateway struct{ *client.Client }

func (t trialAtGateway) FinishSignOn(ctx context.Context, _ string, finish loginapi.Finish) (loginapi.Issued, error) {
	return t.Client.FinishSignOn(ctx, routes.DoctorLogin, finish)
}

// tryLogin takes the operator through a sign-on: by a configuration file, or else at the target's gateway.
func tryLogin(cmd *cobra.Command, options server.Options, target client.Target, onDevice bool) ([]finding.Finding, error) {
	ctx := cmd.Context()
	signOn := signin.SignOn{Trial: true, Remark: func(format string, args ...any) { remark(cmd, format, args...) }}
	switch {
	case options.ConfigFile != "":
		trial, err := server.NewLoginTrial(ctx, options)
		if err != nil {
			return nil, err
		}
		signOn.Gateway = trial
	case options.DataDir+options.UpstreamKubeconfig != "":
		return nil, errors.New("--login needs the file that has login.provider in --config; without flags it asks the running gateway")
	default:
		gateway, err := connectToOwnAPI(cmd, target)
		if err != nil {
			return nil, err
		}
		signOn.Gateway = trialAtGateway{gateway}
	}
	remark(cmd, "Sign in as someone who has groups. This makes no user and no login.")
	run := signOn.Run
	if onDevice {
		run = signOn.OnDevice
	}
	issued, err := run(ctx)
	return issued.Findings, err
}
