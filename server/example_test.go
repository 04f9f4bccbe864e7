package server_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server"
)

// needsOwner refuses objects without an owner label.
type needsOwner struct{ *admission.Handler }

func (needsOwner) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	object, err := meta.Accessor(a.GetObject())
	if err == nil && object.GetLabels()["owner"] == "" {
		return errors.New("it needs an owner label")
	}
	return err
}

// A program embeds the gateway and adds a hook, for the own API's users and for every
// cluster's deployments. Run it with: go test ./server -run ExampleAdmissionHook -v
//
//nolint:lll // A line of the expected output cannot be broken.
func ExampleAdmissionHook() {
	dir, err := os.MkdirTemp("", "gatehouse-example-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	err = server.Run(ctx, server.Options{
		Listen: "127.0.0.1:0", DataDir: dir, Logger: slog.New(slog.DiscardHandler),
		AdmissionHooks: []server.AdmissionHook{{
			Name:   "NeedsOwner",
			Plugin: needsOwner{admission.NewHandler(admission.Create, admission.Update)},
			Rules: []v1.AdmissionRule{
				{APIGroups: []string{v1.GroupName}, Resources: []string{"users"}, Operations: []string{"*"}},
				{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Operations: []string{"*"}},
			},
		}},
		OnReady: func(ready server.Ready) {
			defer stop()
			fmt.Println(addUser(ctx, ready, nil))
			fmt.Println(addUser(ctx, ready, map[string]string{"owner": "platform"}))
		},
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// users.gatehouse.auth "alice" is forbidden: User "operator" cannot create it: refused by Gatehouse for its own API: the admission hook "NeedsOwner" refuses it: it needs an owner label
	// <nil>
}

// addUser acts as an operator, since on the own API no hook holds up system:admin itself.
func addUser(ctx context.Context, ready server.Ready, labels map[string]string) error {
	config, err := clientcmd.BuildConfigFromFlags("", ready.AdminKubeconfig)
	if err != nil {
		return err
	}
	config.Impersonate.UserName, config.Impersonate.Groups = "operator", []string{"system:masters"}
	user := &unstructured.Unstructured{}
	user.SetGroupVersionKind(v1.GroupVersion().WithKind("User"))
	user.SetName("alice")
	user.SetLabels(labels)
	_, err = dynamic.NewForConfigOrDie(config).Resource(v1.GroupVersion().WithResource("users")).Create(ctx, user, metav1.CreateOptions{})
	return err
}
