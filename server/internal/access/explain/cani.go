// Package explain answers questions about access: `kubectl auth can-i` and `whoami`, `gatehouse why`
// and `who-can`. A cluster would answer them without knowing of scopes, deny rules, recording or
// the project list.
//
// It trusts the destination's policy, and asks it exactly as the chain would for the real request,
// so an answer and an outcome cannot disagree.
package explain

import (
	"cmp"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// CanI answers an allowed call if it is a review of the caller's own rights, and reports whether it was.
func CanI(c *call.Call) (bool, error) {
	if info := c.Info; !c.Effects.Has(effect.AsksCanI) || info.APIVersion != "v1" || len(info.Parts) != 1 || info.Namespace != "" {
		return false, nil
	}
	switch c.Info.Resource {
	case "selfsubjectaccessreviews":
		return true, exchange(c, &authorizationv1.SelfSubjectAccessReview{}, answerAccess)
	case "selfsubjectrulesreviews":
		return true, exchange(c, &authorizationv1.SelfSubjectRulesReview{}, answerRules)
	}
	return false, nil
}

// exchange speaks JSON, YAML and protobuf, as the client chooses.
func exchange[T runtime.Object](c *call.Call, review T, answer func(*call.Call, T) error) error {
	format, err := negotiation.NegotiateInputSerializer(c.Request, false, scheme.Codecs)
	if err != nil {
		return call.Refusal(http.StatusUnsupportedMediaType, "UnsupportedMediaType", "%v", err)
	}
	body, err := call.BodyLimit{What: "a self-review", Size: shape.Size{Bytes: 64 << 10, Nodes: 2000, Depth: 32}}.ReadRequest(c.Request)
	if err != nil {
		return err
	}
	decoded, _, err := format.Serializer.Decode(body, nil, review)
	if _, isReview := decoded.(T); err != nil || !isReview {
		return call.BadRequest("the body is not a well-formed review of this kind")
	}
	if err := answer(c, review); err != nil {
		return err
	}
	responsewriters.WriteObjectNegotiated(scheme.Codecs.WithoutConversion(), negotiation.DefaultEndpointRestrictions,
		authorizationv1.SchemeGroupVersion, c.Writer(), c.Request, http.StatusCreated, review, false)
	return nil
}

func answerAccess(c *call.Call, review *authorizationv1.SelfSubjectAccessReview) error {
	var action access.Action
	switch resource, other := review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes; {
	case (resource == nil) == (other == nil):
		return call.Refusal(http.StatusUnprocessableEntity, "Invalid",
			"spec: exactly one of resourceAttributes and nonResourceAttributes must be given")
	case resource != nil:
		action.Action = v1.Action{
			Verb: resource.Verb, APIGroup: resource.Group, Resource: resource.Resource, Subresource: resource.Subresource,
			Namespace: resource.Namespace, Name: resource.Name,
		}
		if resource.FieldSelector != nil {
			action.FieldSelector = resource.FieldSelector.RawSelector
		}
	default:
		action.Action = v1.Action{Verb: other.Verb, Path: cmp.Or(other.Path, "/")}
	}
	verdict, err := ask(c, access.Answer, action)
	decision := verdict.Deciding()
	review.Status = authorizationv1.SubjectAccessReviewStatus{
		Allowed: decision.Allowed,
		Denied:  !decision.Allowed && !decision.LacksRight(),
	}
	// A plain no has no reason in Kubernetes, and kubectl would print one.
	if !decision.LacksRight() {
		review.Status.Reason = decision.Reason()
	}
	if verdict.Allowed && verdict.Waits() {
		review.Status.Reason = verdict.WhyWaiting()
	}
	return err
}

// ask decides what a call's own caller may do at its destination.
func ask(c *call.Call, purpose access.Purpose, question access.Action) (access.Verdict, error) {
	policy := c.Route.Destination.Policy()
	policy.Catalog.Locate(&question.Action)
	policy, action := policy.Route(question)
	return policy.Ask(c.Context(), purpose, c.Caller(), action)
}
