// Package v1 holds the types of the gateway's own API, gatehouse.auth/v1.
//
// The types trust nothing and check nothing: the gateway validates each object
// when it is written. No stored object holds a secret.
//
// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=auth.gatehouse.v1
// +groupName=gatehouse.auth
package v1
