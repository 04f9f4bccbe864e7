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
)

// Workload is where a workload's ID token comes from. It holds no secret.
type Workload struct {
	// TokenFile is an absolute path, which is read anew for each exchange.
	TokenFile string `json:"tokenFile,omitempty"`
	// GitHubAudience is what GitHub Actions is asked for. It is never the gateway's to choose,
	// which could otherwise get a token that is meant for someone else.
	GitHubAudience string `json:"gitHubAudience,omitempty"`
}

// Exchange gets a current ID token, and the gateway's token for that.
func (w Workload) Exchange(ctx context.Context, gateway *client.Client) (loginapi.Issued, error) {
	get := w.fromGitHub
	if w.TokenFile != "" {
		get = w.fromFile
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
	// Whatever else the file is, it is not sent.
	token := strings.TrimSpace(string(text))
	if strings.Count(token, ".") != 2 || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
		return "", fmt.Errorf("%s must hold an ID token alone: a JWT, on one line", w.TokenFile)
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
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request) //nolint:gosec // As above.
	if err != nil {
		return "", fmt.Errorf("asking GitHub Actions for an ID token: %w", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct{ Value string }
	if response.StatusCode != http.StatusOK ||
		json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer) != nil || answer.Value == "" {
		return "", fmt.Errorf("GitHub Actions answered %d, and gave no ID token", response.StatusCode)
	}
	return answer.Value, nil
}
