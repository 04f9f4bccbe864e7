package audit

import (
	"fmt"
	"net/http"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	k8saudit "k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/strictfile"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// defaultPolicy records every request, and with each change of users or of RBAC what
// was asked for and what came of it.
const defaultPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
- level: RequestResponse
  verbs: [create, update, patch, delete, deletecollection]
  resources: [{group: gatehouse.auth}, {group: rbac.authorization.k8s.io}]
- level: Metadata
`

func readPolicy(path string) (k8saudit.PolicyRuleEvaluator, error) {
	data, err := yaml.YAMLToJSON([]byte(defaultPolicy))
	if path != "" {
		// Kubernetes' loader only warns of an unknown key, and a rule without its
		// misspelt condition matches everything.
		data, err = strictfile.Read(path, &auditv1.Policy{})
	}
	var loaded *auditinternal.Policy
	if err == nil {
		loaded, err = policy.LoadPolicyFromBytes(data)
	}
	if err != nil {
		return nil, fmt.Errorf("audit.policyFile: %s: %w", path, err)
	}
	return policy.NewPolicyRuleEvaluator(loaded), nil
}

// wanted asks the policy, once, about the real caller: --as is no way out of the log.
func (r *Record) wanted() bool {
	c := r.call
	if r.rule == nil {
		request := authorizer.AttributesRecord{Verb: r.verb(), Path: c.Request.URL.Path}
		if c.Info != nil {
			request = *c.Access.Action.Attributes()
		}
		if c.Caller() != nil {
			request.User = c.Caller().Real()
		}
		r.rule = new(r.log.policy.EvaluatePolicyRule(request))
		if r.rule.Level.GreaterOrEqual(auditinternal.LevelRequest) && effect.Of(&request).Has(effect.HoldsCredential) {
			r.rule.Level = auditinternal.LevelMetadata
		}
	}
	// Probes would drown the log; sign-ons are posted, and connectors upgrade.
	return r.rule.Level != auditinternal.LevelNone && (!c.Route.Public || c.Request.Method == http.MethodPost || c.Upgrade() != "")
}
