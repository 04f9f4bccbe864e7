package server

import (
	"net"
	"os"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/host/serving"
)

// listeners is the gateway's ports. Only api is always there.
type listeners struct{ api, ops, console net.Listener }

// listen claims the ports. With an error it returns those that it has claimed so far.
func listen(settings *config.Config, shared *budget.Budget) (l listeners, err error) {
	for _, port := range []struct {
		into         *net.Listener
		key, address string
	}{
		{&l.api, "listen", settings.Listen},
		{&l.ops, "opsListen", settings.OpsListen},
		{&l.console, "console.listen", settings.Console.Listen},
	} {
		if port.address == "" {
			continue
		}
		if *port.into, err = serving.Listen(port.key, port.address); err != nil {
			return l, err
		}
		// Probes and scrapes do not come through the load balancer, and must not wait behind a flood on another port.
		if port.into == &l.ops {
			l.ops = newOpsBudget().Listener(l.ops)
			continue
		}
		if proxies := settings.TrustedProxies; proxies.ProxyProtocol {
			*port.into = serving.WithProxyProtocol(*port.into, proxies.Networks())
		}
		*port.into = shared.Listener(*port.into)
	}
	return l, nil
}

func (l listeners) close() {
	for _, listener := range []net.Listener{l.api, l.ops, l.console} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}

// replicaName tells this gateway from the others on its store.
func (l listeners) replicaName() string {
	host, _ := os.Hostname() // Without one, the port still tells something.
	_, port, _ := net.SplitHostPort(l.api.Addr().String())
	return net.JoinHostPort(host, port)
}
