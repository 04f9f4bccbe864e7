package signin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Workload is where a workload's ID token comes from. It holds no secret.
type Workload struct {
	// TokenFile is an absolute path, which is read anew for each exchange.
	TokenFile string `json:"tokenFile,omitempty"`
	// TokenEnv names a variable, which is read in the environment of each exchange.
	TokenEnv string `json:"tokenEnv,omitempty"`
	// GitHubAudience is what GitHub Actions is asked for. It is never the gateway's to choose,
	// which could otherwise get a token that is meant for someone else.
	GitHubAudience string `json:"gitHubAudience,omitempty"`
}

// Exchange gets a current ID token, and the gateway's token for that.
func (w Workload) Exchange(ctx context.Context, gateway *client.Client) (loginapi.Issued, error) {
	get := w.fromGitHub
	if w.TokenFile != "" {
		get = w.fromFile
	} else if w.TokenEnv != "" {
		get = w.fromEnv
	}
	idToken, err := get(ctx)
	if err != nil {
		return loginapi.Issued{}, err
	}
	return gateway.Exchange(ctx, idToken)
}

func (w Workload) fromFile(context.Context) (string, error) {
	text, err := textfile.Read(w.TokenFile)
	if err != nil {
		return "", err
	}
	return onlyIDToken(w.TokenFile, string(text))
}

func (w Workload) fromEnv(context.Context) (string, error) {
	text := os.Getenv(w.TokenEnv)
	if text == "" {
		return "", fmt.Errorf("the variable %s is not set; in GitLab CI, name it under the job's id_tokens", w.TokenEnv)
	}
	return onlyIDToken("the variable "+w.TokenEnv, text)
}

// onlyIDToken keeps whatever else a place holds from being sent.
func onlyIDToken(place, text string) (string, error) {
	token := strings.TrimSpace(text)
	if strings.Count(token, ".") != 2 || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
		return "", fmt.Errorf("%s must hold an ID token alone: a JWT, on one line", place)
	}
	return token, nil
}

func (w Workload) fromGitHub(ctx context.Context) (string, error) {
	address, bearer := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL"), os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	if address == "" || bearer == "" {
		return "", errors.New("GitHub Actions offers no ID token here; run this in a job that has `permissions: {id-token: write}`")
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" && !net.ParseIP(u.Hostname()).IsLoopback() {
		return "", errors.New("ACTIONS_ID_TOKEN_REQUEST_URL is no https URL")
	}
	query := u.Query()
	query.Set("audience", w.GitHubAudience)
	u.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil) //nolint:gosec // The runner names it.
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+bearer)
	// The runner's endpoint fails now and then, and GitHub's own client asks again too.
	const attempts = 4
	for attempt, pause := 1, 250*time.Millisecond; ; attempt, pause = attempt+1, 2*pause {
		token, again, err := askGitHub(request)
		if !again || attempt == attempts || !sleep.For(ctx, pause) {
			return token, err
		}
	}
}

func askGitHub(request *http.Request) (token string, again bool, _ error) {
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request) //nolint:gosec // The runner names it.
	if err != nil {
		return "", true, fmt.Errorf("asking GitHub Actions for an ID token: %w", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct{ Value string }
	if code := response.StatusCode; code != http.StatusOK ||
		json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer) != nil || answer.Value == "" {
		return "", code >= http.StatusInternalServerError || code == http.StatusTooManyRequests,
			fmt.Errorf("GitHub Actions answered %d, and gave no ID token", code)
	}
	return answer.Value, false, nil
}
