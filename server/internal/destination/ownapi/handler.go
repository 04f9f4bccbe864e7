package ownapi

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	clientrest "k8s.io/client-go/rest"
	basecompatibility "k8s.io/component-base/compatibility"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/explain"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi/openapi"
)

// newGenericAPIServer builds the generic API server and returns its handler, without the
// library's own authentication, authorization or listener.
func (a *API) newGenericAPIServer() (http.Handler, error) {
	scheme, stored := a.options.Store.API()
	resources, policy := maps.Clone(stored), a.options.Policy
	resources[authenticationv1.GroupName] = map[string]rest.Storage{"selfsubjectreviews": explain.WhoAmI()}
	own := maps.Clone(resources[v1.GroupName])
	maps.Copy(own, a.options.Resources)
	resources[v1.GroupName] = own

	codecs := serializer.NewCodecFactory(scheme)
	config, err := newConfig(codecs, policy)
	if err != nil {
		return nil, err
	}
	config.AdmissionControl = admission.NewChainHandler(selfServiceGuard{}, a.options.Hooks)
	missing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c := call.From(r.Context()); c != nil {
			c.Refuse(notFound(c))
		} else {
			http.NotFound(w, r)
		}
	})
	server, err := config.Complete(nil).New("gatehouse", genericserver.NewEmptyDelegateWithCustomHandler(missing))
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		group := genericserver.NewDefaultAPIGroupInfo(name, scheme, metav1.ParameterCodec, codecs)
		group.VersionedResourcesStorageMap["v1"] = resources[name]
		if name == v1.GroupName {
			group.NegotiatedSerializer = withoutProtobuf{group.NegotiatedSerializer}
		}
		if err := server.InstallAPIGroup(&group); err != nil {
			return nil, err
		}
	}
	server.PrepareRun() // It installs OpenAPI.
	return server.Handler, nil
}

func newConfig(codecs serializer.CodecFactory, policy *access.Policy) (*genericserver.Config, error) {
	// The served versions only: the internal one would show in OpenAPI.
	served := runtime.NewScheme()
	if err := errors.Join(v1.AddToScheme(served), rbacv1.AddToScheme(served), authenticationv1.AddToScheme(served)); err != nil {
		return nil, err
	}
	metav1.AddToGroupVersion(served, schema.GroupVersion{Version: "v1"})
	namer := apiopenapi.NewDefinitionNamer(served)

	config := genericserver.NewConfig(codecs)
	config.OpenAPIConfig = genericserver.DefaultOpenAPIConfig(openapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(openapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIConfig.Info.Title, config.OpenAPIV3Config.Info.Title = "Gatehouse", "Gatehouse"
	config.EffectiveVersion = apiVersion{compatibility.DefaultBuildEffectiveVersion()}
	config.EnableIndex, config.EnableProfiling, config.EnableMetrics = false, false, false
	config.JSONPatchMaxCopyBytes = maxPatchCopyBytes
	config.Authorization.Authorizer = authorizer.AuthorizerFunc(policy.AuthorizeCreation)
	// The library demands these two, and uses them only when it listens itself.
	config.ExternalAddress, config.LoopbackClientConfig = "gatehouse:443", &clientrest.Config{}
	config.BuildHandlerChainFunc = func(handler http.Handler, _ *genericserver.Config) http.Handler {
		// The handlers expect an audit context. It stays idle: auditing is the chain's.
		idleAudit := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handler.ServeHTTP(w, r.WithContext(audit.WithAuditContext(r.Context())))
		})
		return filters.WithRequestReceivedTimestamp(filters.WithCacheControl(filters.WithWarningRecorder(idleAudit)))
	}
	return config, nil
}

// withoutProtobuf makes clients that prefer protobuf fall back to JSON, since the
// gateway's types have no protobuf form.
type withoutProtobuf struct{ runtime.NegotiatedSerializer }

func (s withoutProtobuf) SupportedMediaTypes() []runtime.SerializerInfo {
	return slices.DeleteFunc(slices.Clone(s.NegotiatedSerializer.SupportedMediaTypes()), func(info runtime.SerializerInfo) bool {
		return info.MediaType == runtime.ContentTypeProtobuf
	})
}

// apiVersion reports the Kubernetes release whose API machinery this is. The
// library's own string is a placeholder that `kubectl version` fails on.
type apiVersion struct {
	basecompatibility.EffectiveVersion
}

func (v apiVersion) Info() *version.Info {
	info := *v.EffectiveVersion.Info()
	info.GitVersion, info.GitCommit, info.BuildDate = "v"+info.Major+"."+info.Minor+".0+gatehouse", "", ""
	return &info
}
