package lab

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
)

// Gateway is a running `gatehouse serve`.
type Gateway struct {
	*Process
	Addr string
	// Dir is its working folder, so its data is in Dir/data.
	Dir string
}

// URL is the gateway's address.
func (g *Gateway) URL() string { return "https://" + g.Addr }

// Data returns the path of a file in the data folder.
func (g *Gateway) Data(name string) string { return filepath.Join(g.Dir, "data", name) }

// AdminKubeconfig is the path of the administrator's kubeconfig.
func (g *Gateway) AdminKubeconfig() string { return g.Data("admin.kubeconfig") }

// StartGateway starts the built gateway, and waits until it says that it is ready.
func (l *Lab) StartGateway(ctx context.Context, dir, addr string, args ...string) (*Gateway, error) {
	return l.StartGatewayWith(ctx, nil, dir, addr, args...)
}

// StartGatewayWith is StartGateway with further variables.
func (l *Lab) StartGatewayWith(ctx context.Context, env []string, dir, addr string, args ...string) (*Gateway, error) {
	process, err := l.StartCommand(Command{
		Name: "gatehouse", Args: append([]string{"serve", "--listen", addr}, args...), Dir: dir, Env: env,
	})
	if err != nil {
		return nil, err
	}
	return &Gateway{Process: process, Addr: addr, Dir: dir}, process.Await(ctx, func() error {
		if !strings.Contains(process.Log(), "Gatehouse is ready") {
			return errors.New("it is not ready")
		}
		return nil
	})
}
