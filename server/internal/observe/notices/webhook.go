package notices

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/localhost"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// longestRetryAfter keeps one answer from holding up all later notices for long.
const longestRetryAfter = time.Minute

// Webhook is where notices go.
type Webhook struct {
	url, format string
	// gap is the least time between two messages.
	gap    time.Duration
	client *http.Client
}

// ReadWebhook reads its files, and returns nil if there is none. It connects to nothing.
func ReadWebhook(settings config.Grants) (*Webhook, error) {
	hook := settings.Webhook
	if hook.URLFile == "" {
		return nil, nil
	}
	text, err := textfile.Read(hook.URLFile)
	if err != nil {
		return nil, fmt.Errorf("grants.webhook.urlFile: %w", err)
	}
	address, ok := parseWebhookURL(strings.TrimSpace(string(text)))
	if !ok {
		return nil, fmt.Errorf("grants.webhook.urlFile: %s must hold one https URL, or an http one on loopback, and nothing else",
			hook.URLFile)
	}
	transport := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}
	if hook.CAFile != "" {
		cas, err := pki.ReadBundle(hook.CAFile)
		if err != nil {
			return nil, fmt.Errorf("grants.webhook.caFile: %w", err)
		}
		transport.TLSClientConfig.RootCAs = cas.Pool
	}
	w := &Webhook{format: cmp.Or(hook.Format, formatOfHost(address.Hostname())), client: &http.Client{
		Transport:     transport,
		Timeout:       10 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if w.format != "" {
		w.gap = time.Second // Slack and Google Chat take no more.
	}
	// Discord reads Slack's format there.
	if w.format == config.Discord && !strings.HasSuffix(strings.TrimSuffix(address.Path, "/"), "/slack") {
		address = address.JoinPath("slack")
	}
	w.url = address.String()
	return w, nil
}

func parseWebhookURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, false
	}
	return u, u.Scheme == "https" || u.Scheme == "http" && localhost.Is(u.Hostname())
}

// formatOfHost is empty for a host that is no known chat's.
func formatOfHost(host string) string {
	for domain, format := range map[string]string{
		"hooks.slack.com": config.Slack, "chat.googleapis.com": config.GoogleChat,
		"discord.com": config.Discord, "discordapp.com": config.Discord,
		"webhook.office.com": config.Teams, "api.powerplatform.com": config.Teams,
	} {
		if strings.HasSuffix("."+strings.ToLower(host), "."+domain) {
			return format
		}
	}
	return ""
}

// post returns whether to try again, and how long the chat has asked to wait before that.
func (w *Webhook) post(ctx context.Context, body []byte) (again bool, after time.Duration, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return false, 0, errors.New("the URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	res, err := w.client.Do(request)
	if withURL := (*url.Error)(nil); errors.As(err, &withURL) {
		return true, 0, withURL.Err // The URL is a credential.
	} else if err != nil {
		return true, 0, err
	}
	_ = res.Body.Close()
	switch code := res.StatusCode; {
	case code < http.StatusMultipleChoices:
		return false, 0, nil
	case code == http.StatusBadRequest:
		return false, 0, errors.New("the webhook answered 400; see grants.webhook.format")
	default:
		seconds, _ := strconv.ParseUint(res.Header.Get("Retry-After"), 10, 16)
		after = min(time.Duration(seconds)*time.Second, longestRetryAfter)
		again = code >= http.StatusInternalServerError || code == http.StatusTooManyRequests
		return again, after, fmt.Errorf("the webhook answered %d", code)
	}
}
