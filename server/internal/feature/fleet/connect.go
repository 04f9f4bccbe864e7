package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// The annotations of a connector's audit events.
const (
	clusterUIDNote = "gatehouse.auth/cluster-uid"
	keyNote        = "gatehouse.auth/connector-key"
	addressNote    = "gatehouse.auth/connector-address"
	refusedNote    = "gatehouse.auth/connector-refused"
)

// Connect holds a connector's tunnel for as long as that lasts, or until running ends. The connector proves itself within the
// websocket, so that this works behind a load balancer that ends TLS.
func (s *Service) Connect(running context.Context, c *call.Call) error {
	if c.Upgrade() != call.WebSocket || !slices.Contains(websocket.Subprotocols(c.Request), tunnel.Subprotocol) {
		return call.BadRequest("this is where `gatehouse connector` opens a websocket of the protocol %s; "+
			"a load balancer in between must pass websockets on", tunnel.Subprotocol)
	}
	if err := s.Unready(); err != nil {
		return call.Unavailable("%v", err)
	}
	upgrader := websocket.Upgrader{
		Subprotocols: []string{tunnel.Subprotocol}, WriteBufferSize: tunnel.WriteBufferBytes, WriteBufferPool: &s.writeBuffers,
		Error: func(http.ResponseWriter, *http.Request, int, error) {},
	}
	ws, err := upgrader.Upgrade(c.Writer(), c.Request, nil)
	if err != nil {
		return call.BadRequest("the websocket cannot be opened: %v", err)
	}
	defer func() { _ = ws.Close() }()
	defer context.AfterFunc(c.Context(), func() { _ = ws.Close() })()

	tunnel.BeginHandshake(ws)
	challenge, hello := tunnel.Challenge{Nonce: rand.Text()}, &tunnel.Hello{}
	if ws.WriteJSON(challenge) != nil || ws.ReadJSON(hello) != nil {
		return call.BadRequest("the connector has not said which it is")
	}
	key := challenge.ProvedKey(hello)
	object, err := s.admit(c, key, hello)
	if err != nil {
		refusal := c.Refuse(err)
		auditnote.Add(c.Context(), refusedNote, refusal.Message)
		_ = ws.WriteJSON(tunnel.Welcome{Refusal: refusal}) // It fails only if the connector has gone.
		return err
	}
	log, attached := s.Log.With("cluster", object.Name, "from", c.Client()), false
	err = s.Tunnels.Attach(running, ws, object.Name, object.UID, key, hello.Lost, func() {
		attached = true
		// The table limits tunnels from here on, and a fleet's must not use up the memory for callers.
		_ = budget.SetTo(c.Context(), 0)
		s.Audit("attach", Resource, object.Name, notesOf(c, key, hello))
		log.Info("a connector has attached")
	})
	if running.Err() == nil && (attached || err != nil) {
		log.Info("a connector has gone", "error", err)
	}
	return nil
}

func notesOf(c *call.Call, key string, hello *tunnel.Hello) map[string]string {
	return map[string]string{clusterUIDNote: string(hello.ClusterUID), keyNote: key, addressNote: c.Client().String()}
}

func unauthorized(format string, args ...any) error {
	return call.Refusal(http.StatusUnauthorized, metav1.StatusReasonUnauthorized, format, args...)
}

func conflict(format string, args ...any) error {
	return call.Refusal(http.StatusConflict, metav1.StatusReasonConflict, format, args...)
}

// admit returns the cluster that a connector belongs to, having let it join if need be.
func (s *Service) admit(c *call.Call, key string, hello *tunnel.Hello) (*v1.Cluster, error) {
	if key == "" {
		return nil, unauthorized("the connector has not proved its key")
	}
	if identity.CheckText(string(hello.ClusterUID)) != nil || len(hello.ClusterUID) > 64 {
		return nil, call.BadRequest("the connector has not told the UID of its cluster's namespace kube-system")
	}
	object := s.objectWith(func(status *v1.ClusterStatus) bool { return status.ConnectorKey == key })
	isKnown := object != nil
	if hash, isToken := identity.TokenName(hello.JoinToken); !isKnown && isToken {
		object = s.objectWith(func(status *v1.ClusterStatus) bool { return status.JoinToken.Hash == hash })
	}
	if object == nil {
		return nil, unknown(hello)
	}
	if err := check(object, key, hello); err != nil {
		return nil, err
	}
	if err := c.Prove(&user.DefaultInfo{Name: "system:gatehouse:connector:" + object.Name}); err != nil || isKnown {
		return object, err
	}
	return object, s.join(c, object, key, hello)
}

func (s *Service) objectWith(fits func(*v1.ClusterStatus) bool) *v1.Cluster {
	for _, c := range s.Joined() {
		if object := c.Object(); fits(&object.Status) {
			return object
		}
	}
	return nil
}

func unknown(hello *tunnel.Hello) error {
	const cure = "get a new join token from `gatehouse cluster add NAME`, or for a cluster that exists from `gatehouse cluster token NAME`"
	if hello.JoinToken == "" {
		return unauthorized("the gateway does not know this connector's key: its cluster has been removed, " +
			"or its connectors have been revoked; " + cure)
	}
	return unauthorized("the gateway does not know this join token: it is another gateway's, a newer one has replaced it, " +
		"or its cluster has been removed; " + cure)
}

// check says why a connector may not attach to a cluster, by its key or by joining.
func check(object *v1.Cluster, key string, hello *tunnel.Hello) error {
	status, token := &object.Status, &object.Status.JoinToken
	hash, _ := identity.TokenName(hello.JoinToken)
	cure := "get another with `gatehouse cluster token " + object.Name + "`"
	switch {
	case hasExpired(object):
		return unauthorized("cluster %q has reached the end of its TTL, and is being removed", object.Name)
	case status.ConnectorKey == key:
	case token.Hash != hash:
		return unknown(hello)
	case !token.UsedAt.IsZero():
		return unauthorized("the join token of cluster %q has been used, at %s, and works only once; "+
			"a second connector needs the first one's state, or else %s", object.Name, token.UsedAt.UTC().Format(time.RFC3339), cure)
	case !time.Now().Before(token.ExpiresAt.Time):
		return unauthorized("the join token of cluster %q expired at %s; %s", object.Name, token.ExpiresAt.UTC().Format(time.RFC3339), cure)
	}
	if status.UID != "" && status.UID != hello.ClusterUID {
		return conflict("the name %q is taken by another cluster: its namespace kube-system has the UID %s, and this connector's has %s; "+
			"check the connector's kubeconfig, or give this cluster a name of its own with `gatehouse cluster add`",
			object.Name, status.UID, hello.ClusterUID)
	}
	return nil
}

// join spends the token. Of two that race, the store lets one through, and the other only if it has the same key.
func (s *Service) join(c *call.Call, seen *v1.Cluster, key string, hello *tunnel.Hello) error {
	notStored := call.Unavailable("the gateway could not store the join; the connector tries again")
	name, release, err := s.Reserve(c.Context(), hello.ClusterUID)
	if err != nil {
		return notStored
	}
	defer release()
	if seen.Status.UID == "" && name != "" && name != seen.Name {
		return conflict("this cluster is known to the gateway already, as %q, "+
			"and under a second name it would escape the rules for that name; "+
			"remove %[1]q first, or use its connector", name)
	}
	err = s.Store.Change(context.WithoutCancel(c.Context()), seen.Name, func(object *v1.Cluster) error {
		if object.UID != seen.UID {
			return unknown(hello)
		}
		if err := check(object, key, hello); err != nil || object.Status.ConnectorKey == key {
			return err
		}
		status := &object.Status
		status.UID, status.ConnectorKey, status.JoinToken.UsedAt = hello.ClusterUID, key, metav1.NewTime(time.Now().Truncate(time.Second))
		return nil
	})
	switch {
	case err == nil:
		s.Audit("join", Resource, seen.Name, notesOf(c, key, hello))
		s.Log.Info("a cluster has joined", "cluster", seen.Name, "uid", hello.ClusterUID, "from", c.Client())
	case apierrors.IsNotFound(err):
		return unknown(hello)
	case !errors.As(err, new(*apierrors.StatusError)):
		return notStored
	}
	return err
}
