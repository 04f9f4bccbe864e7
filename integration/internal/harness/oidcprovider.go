package harness

import (
	"bytes"
	_ "embed" // For the provider's script.
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

//go:embed oidcprovider.mjs
var oidcProviderScript []byte

// StartSecondProvider is StartSignOnProvider with npm's oidc-provider, which shares no code with the first. Its ID tokens
// hold neither email nor groups, and it gives a refresh token only after prompt=consent. Of the faults it has Down.
func StartSecondProvider(t testing.TB) *SignOnProvider {
	p, server := newSignOnProvider(t)
	p.settings = "parameters: {prompt: consent}, "
	addr := Must(Lab(t).FreeAddr())(t)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /people", func(w http.ResponseWriter, r *http.Request) {
		p.Change(func() {
			who := p.people[r.FormValue("subject")]
			if who != nil && r.FormValue("refresh") == "true" {
				who.Refreshes++
			}
			json.NewEncoder(w).Encode(who)
		})
	})
	routes.Handle("/", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: addr})
			r.SetXForwarded()
		},
		ModifyResponse: p.noteRefreshToken, ErrorLog: log.New(io.Discard, "", 0),
	})
	p.serve(t, server, routes)

	_, port, _ := net.SplitHostPort(addr)
	node := Must(Lab(t).StartCommand(lab.Command{
		Name: "node", Args: []string{WriteFile(t, "provider.mjs", oidcProviderScript), p.URL, port, ClientSecret},
		Env: []string{"NODE_PATH=" + filepath.Dir(Program(t, programs.OIDCProvider)), "NODE_EXTRA_CA_CERTS=" + p.CAFile},
	}))(t)
	t.Cleanup(node.Kill)
	Check(t, node.Await(t.Context(), func() error { return PlainGet("http://" + addr + "/jwks").Expect(http.StatusOK) }))
	return p
}

func (p *SignOnProvider) noteRefreshToken(res *http.Response) error {
	body, err := io.ReadAll(res.Body)
	res.Body = io.NopCloser(bytes.NewReader(body))
	var answer struct {
		Token string `json:"refresh_token"`
	}
	if json.Unmarshal(body, &answer) == nil && answer.Token != "" {
		p.Change(func() { p.RefreshTokens = append(p.RefreshTokens, answer.Token) })
	}
	return err
}
