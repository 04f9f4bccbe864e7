package signin

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Run signs in with the browser where there is one, and else by the device flow if that can start.
func (s SignOn) Run(ctx context.Context) (loginapi.Issued, error) {
	open := FindOpener()
	if open == nil {
		if started, err := s.startOnDevice(ctx); err == nil {
			return s.poll(ctx, started)
		}
	}
	return s.InBrowser(ctx, open)
}

// OnDevice runs the device flow.
func (s SignOn) OnDevice(ctx context.Context) (loginapi.Issued, error) {
	started, err := s.startOnDevice(ctx)
	if err != nil {
		return loginapi.Issued{}, err
	}
	return s.poll(ctx, started)
}

func (s SignOn) startOnDevice(ctx context.Context) (loginapi.Started, error) {
	return s.Gateway.StartSignOn(ctx, loginapi.DeviceStartPath, loginapi.Start{Fresh: s.Fresh})
}

// poll lasts until the user has decided, or the gateway says that the code has expired.
func (s SignOn) poll(ctx context.Context, started loginapi.Started) (loginapi.Issued, error) {
	const slowDown, outages = 5 * time.Second, 5
	s.Remark("On any device, go to:\n\n  %s\n\nand enter or confirm the code %s.", started.URL, started.UserCode)
	for pause, failed := time.Duration(min(max(started.Interval, 1), 60))*time.Second, 0; ; {
		if !sleep.For(ctx, pause) {
			return loginapi.Issued{}, errors.New("the login was interrupted")
		}
		issued, err := s.Gateway.FinishSignOn(ctx, loginapi.DevicePollPath, loginapi.Finish{State: started.State})
		switch {
		case isTransient(err) && failed < outages:
			failed++
		case err != nil || issued.Pending == "":
			return issued, err
		case issued.Pending == loginapi.SlowDown:
			pause, failed = pause+slowDown, 0
		default:
			failed = 0
		}
	}
}

// isTransient is true of a gateway that is busy, or out of reach as during a restart.
func isTransient(err error) bool {
	return err != nil &&
		(apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || !errors.As(err, new(*apierrors.StatusError)))
}
