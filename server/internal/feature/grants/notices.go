package grants

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

const (
	queuedNotices = 1000
	// The pauses between these attempts add up to half a minute.
	attempts, firstPause = 6, time.Second
	// shutdownGracePeriod is how long a shutdown waits for what is queued.
	shutdownGracePeriod = 2 * time.Second
)

// Notices tells the log, and a webhook, of each step. No step waits for it.
type Notices struct {
	url    string
	client *http.Client
	queue  chan *v1.Grant
	log    *slog.Logger
}

// NewNotices reads the webhook's files. It connects to nothing.
func NewNotices(settings config.Grants, log *slog.Logger) (*Notices, error) {
	n, hook := &Notices{log: log}, settings.Webhook
	if hook.URLFile == "" {
		return n, nil
	}
	text, err := textfile.Read(hook.URLFile)
	if err != nil {
		return nil, fmt.Errorf("grants.webhook.urlFile: %w", err)
	}
	n.url, n.queue = strings.TrimSpace(string(text)), make(chan *v1.Grant, queuedNotices)
	if !isWebhookURL(n.url) {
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
	n.client = &http.Client{
		Transport:     transport,
		Timeout:       callTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return n, nil
}

func isWebhookURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return false
	}
	return u.Scheme == "https" || u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}

func (n *Notices) notify(g *v1.Grant) {
	level := slog.LevelInfo
	if g.Spec.OnCall && g.Status.Phase == v1.GrantActive {
		level = slog.LevelWarn
	}
	n.log.Log(context.Background(), level, "a grant has changed", "grant", g.Name, "phase", g.Status.Phase, "notice", sentence(g))
	if n.queue == nil {
		return
	}
	select {
	case n.queue <- g.DeepCopy():
	default:
		n.log.Error("a grant's notice was dropped, since the webhook is too far behind", "grant", g.Name)
	}
}

// Run delivers notices in order until the context ends, and then for a moment more.
func (n *Notices) Run(ctx context.Context) {
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(shutdownGracePeriod, cancel) })
	for ctx.Err() == nil || len(n.queue) > 0 {
		select {
		case <-ctx.Done():
		case g := <-n.queue:
			if err := n.deliver(sending, g); err != nil {
				n.log.Error("a grant's notice was not delivered", "grant", g.Name, "phase", g.Status.Phase, "error", err)
			}
		}
	}
}

func (n *Notices) deliver(ctx context.Context, g *v1.Grant) error {
	body, err := json.Marshal(messageOf(g))
	if err != nil {
		return err
	}
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		again, err := n.post(ctx, body)
		if !again || attempt == attempts {
			return err
		}
		if !sleep.For(ctx, pause) {
			return err
		}
	}
}

func (n *Notices) post(ctx context.Context, body []byte) (again bool, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.url, bytes.NewReader(body))
	if err != nil {
		return false, errors.New("the URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	res, err := n.client.Do(request)
	if withURL := (*url.Error)(nil); errors.As(err, &withURL) {
		return true, withURL.Err // The URL is a credential.
	} else if err != nil {
		return true, err
	}
	_ = res.Body.Close()
	if res.StatusCode >= http.StatusMultipleChoices {
		return res.StatusCode >= http.StatusInternalServerError || res.StatusCode == http.StatusTooManyRequests,
			fmt.Errorf("the webhook answered %d", res.StatusCode)
	}
	return false, nil
}

// message is Slack's, with a field more for other programs.
type message struct {
	Text        string    `json:"text"`
	Markdown    bool      `json:"mrkdwn"`
	UnfurlLinks bool      `json:"unfurl_links"`
	UnfurlMedia bool      `json:"unfurl_media"`
	Grant       *v1.Grant `json:"grant"`
}

func messageOf(g *v1.Grant) message {
	g.Status.Rules, g.Status.Actions, g.Status.ApproverGroups, g.Labels, g.Annotations = nil, nil, nil, nil, nil
	// Slack's own escapes, which also rule out its links and mentions. Its imitators take those
	// from plain text, so a space of no width breaks them.
	escapes := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "](", "]\u200b(", "@", "@\u200b")
	return message{Text: escapes.Replace(sentence(g)), Grant: g}
}

// sentence quotes what users wrote, so that none of it reads as the gateway's word.
func sentence(g *v1.Grant) string {
	what := grant.Describe(&g.Spec)
	if g.Spec.Lasting {
		what += fmt.Sprintf(", with rights that can outlast it (%s)", strings.Join(g.Status.LastingRights, ", "))
	}
	var step v1.GrantStep
	if steps := g.Status.Steps; len(steps) > 0 {
		step = steps[len(steps)-1]
	}
	text := fmt.Sprintf("%s: the grant %s to %q of %s.", g.Status.Phase, g.Name, g.Spec.User, what)
	switch {
	case g.Status.Phase == v1.GrantPending:
		return fmt.Sprintf("%q asks for %s. Reason: %q. To approve: gatehouse grant approve %s", g.Spec.User, what, g.Spec.Reason, g.Name)
	case g.Status.Phase == v1.GrantActive && g.Spec.OnCall:
		return fmt.Sprintf("On call: %q has activated %s, with no approver. Reason: %q. To end it: gatehouse grant revoke %s",
			g.Spec.User, what, g.Spec.Reason, g.Name)
	case g.Status.Phase == v1.GrantActive:
		text += fmt.Sprintf(" Approved by %q until %s.", step.By, g.Status.ExpiresAt.UTC().Format(time.RFC3339))
	case step.By != "":
		text += fmt.Sprintf(" By %q.", step.By)
	}
	if step.Comment != "" {
		text += fmt.Sprintf(" Comment: %q.", step.Comment)
	}
	return text
}
