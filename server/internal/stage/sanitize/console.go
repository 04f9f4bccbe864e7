package sanitize

import (
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// dropConsoleCookie leaves an application's own cookies as they came.
func dropConsoleCookie(header http.Header) {
	lines := header["Cookie"]
	if !slices.ContainsFunc(lines, call.NamesConsoleCookie) {
		return
	}
	delete(header, "Cookie")
	kept := slices.DeleteFunc(strings.Split(strings.Join(lines, "; "), ";"), call.NamesConsoleCookie)
	if line := strings.TrimSpace(strings.Join(kept, ";")); line != "" {
		header["Cookie"] = []string{line}
	}
}

// checkHost keeps a pod's page from being served under the console's origin. A browser reuses a
// connection for any host on its certificate, and after a 421 makes a new one.
func (s Stage) checkHost(host string) error {
	if s.Console == "" || !strings.EqualFold(strings.TrimSuffix(host, ":443"), strings.TrimPrefix(s.Console, "https://")) {
		return nil
	}
	return call.Refusal(http.StatusMisdirectedRequest, metav1.StatusReasonBadRequest,
		"%s is the console's address, and this request reached the gateway's own listener; route it to console.listen", s.Console)
}
