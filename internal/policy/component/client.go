package component

import (
	"errors"
	"net/http"

	"k8s.io/client-go/discovery"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
)

// ErrReplyTooLarge is in the error of a request whose reply the gateway would not decode.
var ErrReplyTooLarge = errors.New("the cluster's reply is refused")

// Client is a component's client of a cluster. It makes the client of an API group when that is asked for:
// a whole clientset for each component of each cluster would take most of a fleet's memory.
type Client struct {
	// Server is a URL that has been parsed before.
	Server string
	HTTP   *http.Client
}

func groupClient[T any](c Client, build func(*rest.Config, *http.Client) (T, error)) T {
	client, err := build(&rest.Config{Host: c.Server, QPS: -1, WarningHandler: rest.NoWarnings{}, ContentConfig: rest.ContentConfig{
		AcceptContentTypes: "application/vnd.kubernetes.protobuf,application/json",
	}}, c.HTTP)
	if err != nil {
		panic(err) // Only the address can be wrong here.
	}
	return client
}

// CoreV1 is as a clientset's.
func (c Client) CoreV1() *coreclient.CoreV1Client {
	return groupClient(c, coreclient.NewForConfigAndClient)
}

// RbacV1 is as a clientset's.
func (c Client) RbacV1() *rbacclient.RbacV1Client {
	return groupClient(c, rbacclient.NewForConfigAndClient)
}

// AuthenticationV1 is as a clientset's.
func (c Client) AuthenticationV1() *authenticationclient.AuthenticationV1Client {
	return groupClient(c, authenticationclient.NewForConfigAndClient)
}

// AuthorizationV1 is as a clientset's.
func (c Client) AuthorizationV1() *authorizationclient.AuthorizationV1Client {
	return groupClient(c, authorizationclient.NewForConfigAndClient)
}

// RESTClient is for any path.
func (c Client) RESTClient() rest.Interface {
	return groupClient(c, discovery.NewDiscoveryClientForConfigAndClient).RESTClient()
}
