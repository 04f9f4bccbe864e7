package recording

import (
	"fmt"
	"net/http"

	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// precedesShell reports the request with which kubectl finds the pod for an exec or an attach. It
// goes by the header in which kubectl names its command.
func precedesShell(c *call.Call) bool {
	info := c.Info
	if info.Resource != "pods" || info.APIGroup != "" || info.Subresource != "" || info.Namespace == "" {
		return false
	}
	switch c.Request.Header.Get("Kubectl-Command") {
	case "kubectl exec", "kubectl attach", "kubectl cp":
		return true
	case "kubectl run", "kubectl debug":
		// These two wait for their pod only if they will attach.
		return info.Verb == "list" || info.Verb == "watch"
	}
	return false
}

// warn tells a call's user that their sessions are recorded.
func warn(header http.Header, c *call.Call, need access.Recording) {
	what := "what they print"
	if need.Input {
		what += " and what you type, passwords included"
	}
	call.AddWarning(header, "", fmt.Sprintf("your exec and attach sessions in namespace %q are recorded: %s", c.Info.Namespace, what))
}
