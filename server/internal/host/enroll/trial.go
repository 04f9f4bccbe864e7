package enroll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
)

// This file uses the new tokens as the gateway will, since managed clusters limit them in ways that no API shows.

// settling is how long a cluster's API servers may take to learn of a new account or binding.
const settling = 5 * time.Second

// whoAmI asks the server that the gateway will use.
func whoAmI(ctx context.Context, kubeconfig *clientcmdapi.Config, component string, as rest.ImpersonationConfig) (string, error) {
	config, err := clientcmd.NewNonInteractiveClientConfig(*kubeconfig, peer.ComponentPrefix+component, &clientcmd.ConfigOverrides{}, nil).
		ClientConfig()
	if err != nil {
		return "", err
	}
	config.Impersonate, config.Timeout, config.UserAgent = as, 10*time.Second, "gatehouse/enroll"
	client, err := authenticationclient.NewForConfig(config)
	if err != nil {
		return "", err
	}
	review, err := client.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo.Username, err
}

func isRefusal(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }

// whoAmISettled repeats a question that the cluster refuses, for a moment.
func whoAmISettled(
	ctx context.Context, kubeconfig *clientcmdapi.Config, component string, as rest.ImpersonationConfig,
) (name string, err error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, settling, true, func(context.Context) (bool, error) {
		name, err = whoAmI(ctx, kubeconfig, component, as)
		return !isRefusal(err), nil
	})
	return name, errors.Join(err, ctx.Err())
}

// tryToken fails if the server refuses the accounts' tokens. tried is false if it did not say.
func (e *enrollment) tryToken(ctx context.Context, kubeconfig *clientcmdapi.Config, m cluster.Member) (tried bool, _ error) {
	want := serviceaccount.MakeUsername(e.Namespace, AccountOf(m.Name))
	name, err := whoAmISettled(ctx, kubeconfig, m.Name, rest.ImpersonationConfig{})
	if err == nil && name != want {
		err = apierrors.NewUnauthorized(fmt.Sprintf("it takes the token for that of %q", name))
	}
	switch {
	case isRefusal(err):
		return false, fmt.Errorf("the accounts exist, but the server at %s refuses the token of %s: %w\n"+
			"A proxy such as Rancher's, or GKE's DNS endpoint, may take no service account's token. Allow that there, or run this "+
			"again with the API server's own address in --server; --undo deletes the accounts", e.Server, want, err)
	case err != nil:
		// The gateway's address for the cluster need not work from this host.
		e.Remark(fmt.Sprintf("The tokens could not be tried at %s: %v. Run `gatehouse doctor` on the gateway's host.", e.Server, err))
		return false, ctx.Err()
	}
	e.Remark(fmt.Sprintf("The server at %s accepts the tokens.", e.Server))
	return true, nil
}

// remarkOnLife says what the cluster has granted, which may be far less than was asked for.
func (e *enrollment) remarkOnLife(kubeconfig *clientcmdapi.Config, m cluster.Member) {
	token := renewal.New(kubeconfig.AuthInfos[peer.ComponentPrefix+m.Name].Token)
	if token == nil {
		return
	}
	shortened := ""
	if e.asked > token.Life+time.Minute {
		shortened = fmt.Sprintf(", since the cluster does not grant the %s that were asked for", duration.HumanDuration(e.asked))
	}
	e.Remark(fmt.Sprintf("The tokens last %s%s. They renew themselves, so the gateway or the cluster may be down for %s; "+
		"after that, enroll again.", duration.HumanDuration(token.Life), shortened, duration.HumanDuration(token.LongestOutage())))
}

// administrators is the binding that stands in for system:masters.
func (e *enrollment) administrators() object {
	return object{kind: "ClusterRoleBinding", typed: &rbacv1.ClusterRoleBinding{
		ObjectMeta: e.meta("", "gatehouse:"+e.Namespace+":masters:stand-in"),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: identity.MastersStandIn}},
	}}
}

// keepAdministratorsIn makes that binding in a cluster that refuses to impersonate system:masters, as GKE Autopilot does.
func (e *enrollment) keepAdministratorsIn(ctx context.Context, kubeconfig *clientcmdapi.Config, members []cluster.Member) error {
	at := slices.IndexFunc(members, cluster.Member.ImpersonatesAdministrators)
	if at < 0 {
		return nil
	}
	standIn := rest.ImpersonationConfig{UserName: identity.AdminStandIn, Groups: []string{identity.MastersStandIn}}
	if _, err := whoAmISettled(ctx, kubeconfig, members[at].Name, standIn); isRefusal(err) {
		return fmt.Errorf("the accounts exist, but the server at %s lets none of them impersonate: %w\n"+
			"If it is a proxy, run this again with the API server's own address in --server; --undo deletes the accounts", e.Server, err)
	}
	admin := rest.ImpersonationConfig{UserName: identity.Admin, Groups: []string{user.SystemPrivilegedGroup}}
	if _, err := whoAmI(ctx, kubeconfig, members[at].Name, admin); !apierrors.IsForbidden(err) {
		return nil
	}
	e.Remark(fmt.Sprintf("The cluster refuses to impersonate system:masters, so the gateway's administrators reach it in the group %s.",
		identity.MastersStandIn))
	changes, err := e.planObject(ctx, e.administrators())
	if err != nil {
		return err
	}
	return e.applyChanges(ctx, changes)
}
