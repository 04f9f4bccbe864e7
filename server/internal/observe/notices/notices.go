// Package notices tells the log, and a chat's webhook, of each step of a grant or an approval.
//
// It trusts its callers to quote what users wrote, and to pass no request's body. No step waits for
// a notice, and no text in one can mention anybody.
package notices

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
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

// Notice is one step. It has either a grant or an approval, which must not be changed afterwards.
type Notice struct {
	Text     string
	Grant    *v1.Grant
	Approval *v1.Approval
}

func (n Notice) name() string {
	if n.Grant != nil {
		return n.Grant.Name
	}
	return n.Approval.Name
}

// Notices is the queue for the webhook.
type Notices struct {
	// webhook is nil if there is none.
	webhook atomic.Pointer[Webhook]
	queue   chan Notice
	log     *slog.Logger
}

// New has no webhook until Use.
func New(log *slog.Logger) *Notices {
	return &Notices{queue: make(chan Notice, queuedNotices), log: log}
}

// Use sends the notices from now on to a webhook, or with nil to none.
func (n *Notices) Use(w *Webhook) { n.webhook.Store(w) }

// Send logs a notice, and queues it.
func (n *Notices) Send(notice Notice) {
	switch g := notice.Grant; {
	case g == nil:
		n.log.Info("an approval has changed", "approval", notice.name(), "phase", notice.Approval.Status.Phase, "notice", notice.Text)
	case g.Spec.OnCall && g.Status.Phase == v1.GrantActive:
		n.log.Warn("a grant has changed", "grant", g.Name, "phase", g.Status.Phase, "notice", notice.Text)
	default:
		n.log.Info("a grant has changed", "grant", g.Name, "phase", g.Status.Phase, "notice", notice.Text)
	}
	if n.webhook.Load() == nil {
		return
	}
	// Requests can make approvals' notices quickly, and must leave room for those of grants.
	if notice.Grant != nil || len(n.queue) < queuedNotices/10 {
		select {
		case n.queue <- notice:
			return
		default:
		}
	}
	n.log.Error("a notice was dropped, since the webhook is too far behind", "of", notice.name())
}

// Run delivers notices in order until the context ends, and then for a moment more.
func (n *Notices) Run(ctx context.Context) {
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(shutdownGracePeriod, cancel) })
	for ctx.Err() == nil || len(n.queue) > 0 {
		select {
		case <-ctx.Done():
		case notice := <-n.queue:
			if err := n.deliver(sending, notice); err != nil {
				n.log.Error("a notice was not delivered", "of", notice.name(), "error", err)
			}
		}
	}
}

// deliver finds the webhook anew for each attempt, so that a reload mends what is queued.
func (n *Notices) deliver(ctx context.Context, notice Notice) error {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		w := n.webhook.Load()
		if w == nil {
			return nil
		}
		body, err := bodyOf(w.format, notice)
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

func bodyOf(format string, notice Notice) ([]byte, error) {
	switch format {
	case config.Teams:
		text, err := json.Marshal(notice.Text)
		return fmt.Appendf(nil, teamsCard, text), err
	case config.GoogleChat:
		// It refuses unknown fields. Its links and mentions begin with "<", which a space of no width breaks.
		return json.Marshal(map[string]string{"text": strings.ReplaceAll(notice.Text, "<", "<\u200b")})
	}
	return json.Marshal(messageOf(notice))
}

// message is Slack's, with a field more for other programs.
type message struct {
	Text        string       `json:"text"`
	Markdown    bool         `json:"mrkdwn"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
	Grant       *v1.Grant    `json:"grant,omitempty"`
	Approval    *v1.Approval `json:"approval,omitempty"`
}

func messageOf(notice Notice) message {
	// Slack's own escapes, which also rule out its links and mentions. Its imitators take those
	// from plain text, so a space of no width breaks them.
	escapes := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "](", "]\u200b(", "@", "@\u200b")
	return message{Text: escapes.Replace(notice.Text), Grant: notice.Grant, Approval: notice.Approval}
}
