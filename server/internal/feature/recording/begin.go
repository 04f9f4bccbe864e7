package recording

import (
	"errors"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/recording/cast"
)

// maxHeaderBytes has room for the longest argument that Linux takes. A command is never cut short, since
// its end could then be hidden behind padding.
const maxHeaderBytes = 256 << 10

// begin stores the recording before the cluster hears of the call, since a command may start with the upgrade.
func (r *Recorder) begin(c *call.Call, settings config.Recording, need access.Recording) (*tap, error) {
	session, registered := r.Session(c)
	if !registered {
		return nil, errors.New("a session reached the recorder without being registered")
	}
	query := c.Request.URL.Query()
	about := &v1.Recording{ObjectMeta: session.ObjectMeta, Status: v1.RecordingStatus{
		Session:   session.Status,
		UserUID:   c.Caller().Credential.UserUID,
		Container: identity.Excerpt(query.Get("container"), 256),
		Command:   identity.Excerpt(commandOf(session.Status.Action, query), 1<<10),
		Input:     need.Input,
	}}
	about.Status.Session.Cluster = c.Access.Target.UpstreamCluster()
	for _, grant := range c.Caller().Grants {
		about.Status.Grants = append(about.Status.Grants, grant.Name)
	}
	header := headerOf(about, query)
	if len(header) > maxHeaderBytes {
		return nil, publicError("its command is longer than 256 KiB")
	}
	if err := r.reserveSlot(c); err != nil {
		return nil, err
	}
	t := &tap{recorder: r, call: c, name: about.Name, need: need, headerSize: len(header), ready: make(chan struct{})}
	t.required.Store(need.Required)
	terms := recorded.Terms{
		UserBytes:  int64(*settings.MaxUserMiB) << 20,
		TotalBytes: int64(*settings.MaxTotalMiB) << 20,
		Retention:  settings.Retention.Duration(),
		Failed:     t.fail,
	}
	// The last tenth is kept for an emergency.
	if !need.OnCall {
		terms.UserBytes, terms.TotalBytes = terms.UserBytes/10*9, terms.TotalBytes/10*9
	}
	writer, err := r.Store.Begin(c.Context(), about, header, terms)
	if err != nil {
		return nil, err
	}
	t.castWriter = &castWriter{writer: writer, began: about.CreationTimestamp.Time, bytesLeft: *settings.MaxSessionMiB<<20 - len(header)}
	close(t.ready)
	// Compressed frames could not be read.
	c.Request.Header.Del("Sec-WebSocket-Extensions")
	c.Tap = t
	c.Defer(t.finish)
	return t, nil
}

func headerOf(about *v1.Recording, query url.Values) []byte {
	s := about.Status.Session
	if s.Agent != "" {
		s.User += " (agent " + s.Agent + ")"
	}
	header := cast.Header{
		Began: about.CreationTimestamp.Time,
		Title: s.User + ": " + s.Action.Subresource + " in " + s.Cluster + "/" + s.Action.Namespace + "/" + s.Action.Name,
	}
	tty := query["tty"]
	_ = runtime.Convert_Slice_string_To_bool(&tty, &header.Terminal, nil) // It cannot fail.
	header.Command = commandOf(s.Action, query)
	return header.Line()
}

// commandOf is empty for an attach.
func commandOf(action v1.Action, query url.Values) string {
	if action.Subresource != "exec" {
		return ""
	}
	words := make([]string, len(query["command"]))
	for i, word := range query["command"] {
		words[i] = quote(word)
	}
	return strings.Join(words, " ")
}

// quote writes a word as a shell would read it.
func quote(word string) string {
	if word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-:@+=,") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
