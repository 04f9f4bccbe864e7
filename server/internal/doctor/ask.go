package doctor

import (
	"context"
	"encoding/json"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gatehouse/gatehouse/internal/finding"
	"github.com/gatehouse/gatehouse/internal/kubeconfig"
	"github.com/gatehouse/gatehouse/server/internal/datadir"
)

// Ask returns the findings of the gateway that runs on a data folder.
func Ask(ctx context.Context, dir datadir.Dir) (findings []finding.Finding, err error) {
	const limit = time.Minute
	text, err := dir.NewAdmin(limit)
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
	if text, err = client.RESTClient().Get().AbsPath(kubeconfig.DoctorPath).DoRaw(ctx); err == nil {
		err = json.Unmarshal(text, &findings)
	}
	return findings, err
}
