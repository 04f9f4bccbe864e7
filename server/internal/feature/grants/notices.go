package grants

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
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
	// webhook is nil if there is none.
	webhook atomic.Pointer[Webhook]
	queue   chan *v1.Grant
	log     *slog.Logger
}

// NewNotices has no webhook until Use.
func NewNotices(log *slog.Logger) *Notices {
	return &Notices{queue: make(chan *v1.Grant, queuedNotices), log: log}
}

// Use sends the notices from now on to a webhook, or with nil to none.
func (n *Notices) Use(w *Webhook) { n.webhook.Store(w) }

func (n *Notices) notify(g *v1.Grant) {
	level := slog.LevelInfo
	if g.Spec.OnCall && g.Status.Phase == v1.GrantActive {
		level = slog.LevelWarn
	}
	n.log.Log(context.Background(), level, "a grant has changed", "grant", g.Name, "phase", g.Status.Phase, "notice", sentence(g))
	if n.webhook.Load() == nil {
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

// deliver finds the webhook anew for each attempt, so that a reload mends what is queued.
func (n *Notices) deliver(ctx context.Context, g *v1.Grant) error {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		w := n.webhook.Load()
		if w == nil {
			return nil
		}
		body, err := bodyOf(w.format, g)
		if err != nil {
			return err
		}
		again, after, err := w.post(ctx, body)
		if !again || attempt == attempts {
			sleep.For(ctx, w.gap)
			return err
		}
		if !sleep.For(ctx, max(pause, after)) {
			return err
		}
	}
}

// teamsCard is a message with an Adaptive Card. A TextRun, unlike a TextBlock, reads no Markdown.
const teamsCard = `{"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","content":` +
	`{"type":"AdaptiveCard","version":"1.2","body":[{"type":"RichTextBlock","inlines":[{"type":"TextRun","text":%s}]}]}}]}`

func bodyOf(format string, g *v1.Grant) ([]byte, error) {
	switch format {
	case config.Teams:
		text, err := json.Marshal(sentence(g))
		return fmt.Appendf(nil, teamsCard, text), err
	case config.GoogleChat:
		// It refuses unknown fields. Its links and mentions begin with "<", which a space of no width breaks.
		return json.Marshal(map[string]string{"text": strings.ReplaceAll(sentence(g), "<", "<\u200b")})
	}
	return json.Marshal(messageOf(g))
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
		return fmt.Sprintf("%q asks for %s. Reason: %s. To approve: gatehouse grant approve %s",
			g.Spec.User, what, identity.Quote(g.Spec.Reason), g.Name)
	case g.Status.Phase == v1.GrantActive && g.Spec.OnCall:
		return fmt.Sprintf("On call: %q has activated %s, with no approver. Reason: %s. To end it: gatehouse grant revoke %s",
			g.Spec.User, what, identity.Quote(g.Spec.Reason), g.Name)
	case g.Status.Phase == v1.GrantActive:
		text += fmt.Sprintf(" Approved by %q until %s.", step.By, g.Status.ExpiresAt.UTC().Format(time.RFC3339))
	case step.By != "":
		text += fmt.Sprintf(" By %q.", step.By)
	}
	if step.Comment != "" {
		text += fmt.Sprintf(" Comment: %s.", identity.Quote(step.Comment))
	}
	return text
}
