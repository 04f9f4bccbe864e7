package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	k8suser "k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/gatehouse/gatehouse/authz"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
)

// corpusVariable names a folder of published manifests to compare on as well.
const corpusVariable = "GATEHOUSE_RBAC_CORPUS"

// comparison asks one live mirror and its API server the same questions.
type comparison struct {
	client     *kubernetes.Clientset
	objects    dynamic.Interface
	authorizer *authz.Authorizer
	asked      atomic.Int64
}

func TestThePolicyCacheAgreesWithTheAPIServer(t *testing.T) {
	t.Parallel()
	// An API server of its own: these policies give everyone rights.
	cluster := Must(Lab(t).StartCluster(t.Context(), SharedEtcd(t)))(t)
	t.Cleanup(cluster.Stop)
	cache := policycache.New(time.Hour)
	go cache.Run(t.Context(), cluster.Admin.RbacV1().RESTClient())
	c := &comparison{
		client: cluster.Admin, authorizer: &authz.Authorizer{Policy: cache, Modes: []authz.Mode{authz.RBAC}},
		objects: Must(dynamic.NewForConfig(Account{Kubeconfig: cluster.AdminKubeconfig}.Config(t, "")))(t),
	}

	t.Run("default policy", func(t *testing.T) { c.compare(t, 0, 6000, nil) })
	for seed := range uint64(10) {
		// Each policy rewrites the one before, so the index is updated and not rebuilt.
		t.Run(fmt.Sprint("random policy ", seed), func(t *testing.T) {
			c.compare(t, seed, 1500, c.applyRandom(t, rand.New(rand.NewPCG(seed, 1))))
		})
	}
	if asked := c.asked.Load(); asked < 20000 {
		t.Errorf("only %d questions were asked", asked)
	}
	if folder := os.Getenv(corpusVariable); folder != "" {
		c.removeRandom(t)
		files := Must(filepath.Glob(filepath.Join(folder, "*.yaml")))(t)
		if len(files) == 0 {
			t.Fatalf("%s=%s holds no manifests", corpusVariable, folder)
		}
		// All are loaded first, because one file's bindings refer to another's roles.
		bindings := map[string][]rbacv1.RoleBinding{}
		for _, file := range files {
			bindings[file] = c.applyFile(t, file)
		}
		for _, file := range files {
			t.Run(filepath.Base(file), func(t *testing.T) { c.compare(t, 0, 600, bindings[file]) })
		}
	}
	t.Logf("%d questions", c.asked.Load())
}

func (c *comparison) both(ctx context.Context, q *authorizer.AttributesRecord) (mirror, server bool, err error) {
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: q.User.GetName(), Groups: q.User.GetGroups()},
	}
	if q.ResourceRequest {
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: q.Verb, Group: q.APIGroup, Resource: q.Resource, Subresource: q.Subresource, Namespace: q.Namespace, Name: q.Name,
		}
	} else {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: q.Verb, Path: q.Path}
	}
	review, err = c.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	decision, mirrorErr := c.authorizer.Authorize(&identity.Caller{
		User: &k8suser.DefaultInfo{Name: q.User.GetName(), Groups: q.User.GetGroups()},
	}, q)
	return decision.Allowed, review.Status.Allowed, errors.Join(err, mirrorErr)
}

// settle waits until aggregation has come to rest and both sides have seen a new
// object of each kind, and with it all that came before.
func (c *comparison) settle(t *testing.T) {
	version := func() (all string) {
		for _, role := range Must(c.client.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{}))(t).Items {
			all += role.ResourceVersion + " "
		}
		return all
	}
	Eventually(t, func() error {
		before := version()
		time.Sleep(time.Second)
		if version() != before {
			return errors.New("roles are still being aggregated")
		}
		return nil
	})
	name := Unique("sentinel")
	for kind, namespace := range map[string]string{"ClusterRole": "", "Role": "default"} {
		meta := metav1.ObjectMeta{Name: name, Namespace: namespace}
		c.apply(t, kind, &rbacv1.Role{
			ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{Verbs: []string{kind}, APIGroups: []string{""}, Resources: []string{name}}},
		})
		c.apply(t, kind+"Binding", &rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: kind, Name: name}, Subjects: []rbacv1.Subject{User(name)},
		})
		Eventually(t, func() error {
			mirror, server, err := c.both(t.Context(), &authorizer.AttributesRecord{
				User: &k8suser.DefaultInfo{Name: name}, ResourceRequest: true, Verb: kind, Resource: name, Namespace: namespace,
			})
			if err == nil && (!mirror || !server) {
				return fmt.Errorf("the mirror says %t and the server %t of the last %s", mirror, server, kind)
			}
			return err
		})
	}
}

// compare asks questions about some bindings, by default all.
func (c *comparison) compare(t *testing.T, seed uint64, count int, focus []rbacv1.RoleBinding) {
	c.settle(t)
	asker := newAsker(t, c.client, rand.New(rand.NewPCG(seed, 2)), focus)
	questions := make(chan *authorizer.AttributesRecord, count)
	for range count {
		questions <- asker.next()
	}
	close(questions)
	var allowed, disagreements atomic.Int64
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for q := range questions {
				mirror, server, err := c.both(t.Context(), q)
				if (err != nil || mirror != server) && disagreements.Add(1) <= 5 {
					t.Errorf("the mirror says %t and the server %t (%v): %+v asks %+v", mirror, server, err, q.User, *q)
				}
				c.asked.Add(1)
				if server {
					allowed.Add(1)
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d of %d allowed, %d disagreements", allowed.Load(), count, disagreements.Load())
	if share := float64(allowed.Load()) / float64(count); share < 0.15 || share > 0.85 {
		t.Errorf("%.0f%% were allowed; so one-sided a sample shows little", 100*share)
	}
}

func (c *comparison) resource(kind, namespace string) dynamic.ResourceInterface {
	return c.objects.Resource(rbacv1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s")).Namespace(namespace)
}

// apply writes an RBAC object over any of its name. The cluster-wide kinds have the
// fields of the namespaced ones.
func (c *comparison) apply(t *testing.T, kind string, typed any) {
	t.Helper()
	object := &unstructured.Unstructured{Object: Must(runtime.DefaultUnstructuredConverter.ToUnstructured(typed))(t)}
	object.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind(kind))
	if namespace := object.GetNamespace(); namespace != "" {
		c.client.CoreV1().Namespaces().Create(t.Context(),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	}
	resource := c.resource(kind, object.GetNamespace())
	_, err := resource.Update(t.Context(), object, metav1.UpdateOptions{})
	if apierrors.IsInvalid(err) { // A binding's role cannot change.
		resource.Delete(t.Context(), object.GetName(), metav1.DeleteOptions{})
		_, err = resource.Create(t.Context(), object, metav1.CreateOptions{})
	}
	Check(t, err)
}

// applyFile loads a manifest's RBAC objects and returns its bindings. Each ClusterRole
// gets a binding of its own too, so that none goes unasked.
func (c *comparison) applyFile(t *testing.T, file string) (bindings []rbacv1.RoleBinding) {
	var load func(runtime.Object) error
	load = func(item runtime.Object) error {
		object, _ := item.(*unstructured.Unstructured)
		if object.IsList() {
			return object.EachListItem(load)
		}
		kind := object.GetKind()
		if !strings.HasPrefix(object.GetAPIVersion(), rbacv1.GroupName+"/") {
			return nil
		}
		if strings.HasPrefix(kind, "Cluster") {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace("default")
		}
		binding := rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: Unique("holder"), Namespace: object.GetNamespace()},
			RoleRef:    rbacv1.RoleRef{Kind: kind, Name: object.GetName()}, Subjects: []rbacv1.Subject{User(Unique("holder"))},
		}
		if !strings.HasSuffix(kind, "Binding") {
			c.apply(t, kind, object)
			kind += "Binding"
		} else {
			binding = rbacv1.RoleBinding{}
			Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding))
		}
		for i, s := range binding.Subjects {
			if s.Kind == rbacv1.ServiceAccountKind && s.Namespace == "" && binding.Namespace == "" {
				binding.Subjects[i].Namespace = "default" // As the project's own tooling would.
			}
		}
		c.apply(t, kind, &binding)
		bindings = append(bindings, binding)
		return nil
	}
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(ReadFile(t, file)), 4096); ; {
		var document map[string]any
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return bindings
		}
		Check(t, err)
		Check(t, load(&unstructured.Unstructured{Object: document}))
	}
}
