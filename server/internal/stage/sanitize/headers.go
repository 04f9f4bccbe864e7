package sanitize

import (
	"net/http"
	"strings"
)

// dropClaims removes the headers in which a proxy tells a server who is calling and
// from where. Kubernetes' own Impersonate- headers stay for the stage that
// authorizes them; their look-alikes go.
func dropClaims(header http.Header) {
	for name := range header {
		// Some servers read "_" as "-". The name is otherwise in canonical form.
		plain := name
		if strings.Contains(name, "_") {
			plain = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		}
		if isClaim(plain) || plain != name && strings.HasPrefix(plain, impersonatePrefix) && !strings.HasPrefix(name, extraPrefix) {
			delete(header, name)
		}
	}
}

const (
	impersonatePrefix = "Impersonate-"
	extraPrefix       = "Impersonate-Extra-"
)

func isClaim(name string) bool {
	switch name {
	case "Authorization", "Proxy-Authorization", "Audit-Id", "Forwarded", "X-Forwarded",
		"X-Real-Ip", "X-Client-Ip", "X-Cluster-Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip", "Client-Cert", "Client-Cert-Chain",
		"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Rewrite-Url":
		return true
	}
	for _, prefix := range [...]string{
		"X-Remote-", "Remote-", "X-Forwarded-", "X-Original-", "X-Auth-Request-", "X-Webauth-", "X-Ssl-", "Ssl-Client-",
	} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// AsksToImpersonate reports whether a sanitized request has an Impersonate- header.
func AsksToImpersonate(header http.Header) bool {
	for name := range header {
		if strings.HasPrefix(name, impersonatePrefix) {
			return true
		}
	}
	return false
}
