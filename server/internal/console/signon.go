package console

import (
	"net/http"
	"strings"

	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/internal/defaultroles"
	"github.com/gatehouse/gatehouse/internal/kubeconfig"
)

// This file signs people in with the identity provider. The page keeps the state and the verifier
// meanwhile, since another port of the host could plant a cookie that held them.

type signOnStart struct {
	RedirectURI   string `json:"redirectURI"`
	CodeChallenge string `json:"codeChallenge"`
}

type signOnStarted struct {
	URL          string `json:"url"`
	State        string `json:"state"`
	CodeVerifier string `json:"codeVerifier"`
}

type signOnFinish struct {
	State        string `json:"state"`
	Code         string `json:"code"`
	CodeVerifier string `json:"codeVerifier"`
}

func (s site) startSignOn(w http.ResponseWriter, r *http.Request) error {
	verifier := oauth2.GenerateVerifier()
	started, err := post[signOnStarted](s, r, errand{path: kubeconfig.OwnPath + "/login/start"},
		signOnStart{RedirectURI: s.options.URL + callbackPath, CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier)})
	if err != nil {
		return err
	}
	started.CodeVerifier = verifier
	writeJSON(w, http.StatusOK, started)
	return nil
}

// finishSignOn spends the login's token on a link, so that every session begins in one way. The
// token is then forgotten, and never reaches the browser.
func (s site) finishSignOn(w http.ResponseWriter, r *http.Request) error {
	asked, err := readJSON[signOnFinish](r)
	if err != nil {
		return err
	}
	login, err := post[struct{ Token string }](s, r, errand{path: kubeconfig.OwnPath + "/login/finish"}, asked)
	if err != nil {
		return err
	}
	issued, err := post[issuedLink](s, r, errand{path: kubeconfig.OwnPath + defaultroles.ConsoleLinkPath, token: login.Token}, struct{}{})
	if err != nil {
		return err
	}
	_, code, _ := strings.Cut(issued.URL, linkMark)
	value, err := s.spendLink(r.Context(), code)
	if err != nil {
		return err
	}
	value.OwnsLogin = true
	return s.beginSession(w, r, value)
}
