package connector

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// greet tries each of the connector's keys until the gateway accepts one. If it refuses all, that is final.
func (c *connector) greet(ctx context.Context, uid types.UID) (_ *websocket.Conn, _ tunnel.Welcome, refusal error) {
	keys, err := c.keys(ctx)
	if err != nil {
		return nil, tunnel.Welcome{}, err
	}
	for _, key := range keys {
		ws, err := c.dialGateway(ctx)
		if err != nil {
			return nil, tunnel.Welcome{}, err
		}
		welcome, err := shakeHands(ctx, ws, key.private, &tunnel.Hello{JoinToken: key.joinToken, ClusterUID: uid, Lost: c.lost})
		if err == nil {
			if refusal != nil {
				c.Logger.Warn("going on with the key of an earlier join", "error", refusal)
			}
			c.noteJoined(ctx, key)
			return ws, welcome, nil
		}
		_ = ws.Close()
		if !errors.As(err, new(final)) {
			return nil, tunnel.Welcome{}, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, tunnel.Welcome{}, refusal
}

func (c *connector) dialGateway(ctx context.Context) (*websocket.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.HandshakeTimeout)
	defer cancel()
	verify := &tls.Config{MinVersion: tls.VersionTLS12}
	ca, err := c.GatewayCA(ctx)
	if err != nil {
		return nil, err
	}
	if len(ca) > 0 {
		verify.RootCAs = x509.NewCertPool()
		verify.RootCAs.AppendCertsFromPEM(ca)
	}
	dialer := websocket.Dialer{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: verify, Subprotocols: []string{tunnel.Subprotocol},
		WriteBufferSize: tunnel.WriteBufferBytes, WriteBufferPool: &c.writeBuffers,
	}
	address := "wss" + strings.TrimPrefix(c.Gateway, "https") + routes.OwnAPI + routes.Connect
	ws, res, err := dialer.DialContext(ctx, address, http.Header{"User-Agent": {"gatehouse/connector"}})
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return nil, fmt.Errorf("the gateway cannot be verified: %w; check --ca-file or --fingerprint", err)
	case errors.Is(err, websocket.ErrBadHandshake):
		defer func() { _ = res.Body.Close() }()
		status := metav1.Status{Message: "check --gateway, and that a load balancer in between passes websockets on"}
		_ = json.NewDecoder(res.Body).Decode(&status) // A load balancer's answer is no Status.
		return nil, fmt.Errorf("%s answered %s: %s", c.Gateway, res.Status, identity.Printable(status.Message))
	case err != nil:
		return nil, fmt.Errorf("cannot reach the gateway: %w", err)
	}
	return ws, nil
}

func shakeHands(ctx context.Context, ws *websocket.Conn, key ed25519.PrivateKey, hello *tunnel.Hello) (welcome tunnel.Welcome, err error) {
	defer context.AfterFunc(ctx, func() { _ = ws.Close() })()
	tunnel.BeginHandshake(ws)
	var challenge tunnel.Challenge
	if err = ws.ReadJSON(&challenge); err == nil {
		challenge.Sign(hello, key)
		err = ws.WriteJSON(hello)
	}
	if err == nil {
		err = ws.ReadJSON(&welcome)
	}
	if err != nil {
		return welcome, fmt.Errorf("the gateway has broken off the handshake: %w", err)
	}
	if welcome.Refusal == nil {
		return welcome, nil
	}
	err = fmt.Errorf("the gateway refuses this connector: %s", welcome.Refusal.Message)
	if code := welcome.Refusal.Code; code < http.StatusInternalServerError && code != http.StatusTooManyRequests {
		return welcome, final{err}
	}
	return welcome, err
}
