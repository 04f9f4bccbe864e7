package console

import (
	"net/http"
	"strings"

	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// This file signs people in with the identity provider. The page keeps the state and the verifier
// meanwhile, since another port of the host could plant a cookie that held them.

func (s site) startSignOn(w http.ResponseWriter, r *http.Request) error {
	verifier := oauth2.GenerateVerifier()
	started, err := post[loginapi.Started](s, r, chainRequest{path: routes.OwnAPI + loginapi.StartPath},
		loginapi.Start{RedirectURI: s.options.URL + callbackPath, CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier)})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]string{"url": started.URL, "state": started.State, "codeVerifier": verifier})
	return nil
}

func (s site) finishSignOn(w http.ResponseWriter, r *http.Request) error {
	asked, err := readJSON[loginapi.Finish](r)
	if err != nil {
		return err
	}
	login, err := post[loginapi.Issued](s, r, chainRequest{path: routes.OwnAPI + loginapi.FinishPath}, asked)
	if err != nil {
		return err
	}
	if err = s.beginSessionWithToken(w, r, login.Token); err != nil {
		// Nobody holds the login now. If this fails too, it ends at its maximum age.
		_, _ = post[struct{}](s, r, chainRequest{path: routes.OwnAPI + loginapi.EndPath}, loginapi.Login{Secret: login.LoginSecret})
	}
	return err
}

// beginSessionWithToken spends a login's token on a link, so that every session begins in one way. The token is
// then forgotten, and never reaches the browser.
func (s site) beginSessionWithToken(w http.ResponseWriter, r *http.Request, token string) error {
	issued, err := post[issuedLink](s, r, chainRequest{path: routes.OwnAPI + routes.ConsoleLink, token: token}, struct{}{})
	if err != nil {
		return err
	}
	_, code, _ := strings.Cut(issued.URL, linkMark)
	value, err := s.redeemLink(r.Context(), code)
	if err != nil {
		return err
	}
	value.OwnsLogin = true
	return s.beginSession(w, r, value)
}
