package datadir

import (
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gatehouse/gatehouse/internal/kubeconfig"
)

// Client reaches the own API of the gateway that runs on the folder, as an administrator whose
// certificate is never written down. That and each request last for limit at most.
func (d Dir) Client(limit time.Duration) (rest.Interface, error) {
	text, err := d.NewAdmin(limit)
	if err != nil {
		return nil, err
	}
	admin, err := clientcmd.Load(text)
	if err != nil {
		return nil, err
	}
	settings, err := clientcmd.NewNonInteractiveClientConfig(*admin, kubeconfig.OwnContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	settings.Timeout = limit
	client, err := discovery.NewDiscoveryClientForConfig(settings)
	if err != nil {
		return nil, err
	}
	return client.RESTClient(), nil
}
