package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
)

// webhook posts EventLists, as an API server's --audit-webhook-config-file does.
type webhook struct {
	target *reload.Value[webhookTarget]
	log    *slog.Logger
}

type webhookTarget struct {
	url    string
	client *http.Client
}

func newWebhook(kubeconfig string, log *slog.Logger) (*webhook, error) {
	source := &peer.Source{Path: kubeconfig, LoopbackHTTP: true}
	target, err := reload.New("audit.webhook.kubeconfig", source.Files, func() (*webhookTarget, error) {
		_, config, err := source.Load()
		if err != nil {
			return nil, err
		}
		transport, err := rest.TransportFor(config)
		return &webhookTarget{url: config.Host, client: peer.Client(transport)}, err
	})
	return &webhook{target: target, log: log}, err
}

func (*webhook) open() error { return nil }

func (w *webhook) maintain(ctx context.Context) { w.target.Run(ctx, w.log) }

func (w *webhook) write(ctx context.Context, events []entry) error {
	lines := make([][]byte, len(events))
	for i, e := range events {
		lines[i] = e.line
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	list := slices.Concat([]byte(`{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{},"items":[`),
		bytes.Join(lines, []byte(",")), []byte("]}"))
	target := w.target.Get()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.url, bytes.NewReader(list))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := target.client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // Without the URL, whose path may be a secret.
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered %d", response.StatusCode)
	}
	return nil
}
