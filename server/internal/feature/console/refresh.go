package console

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// A read is a refresh if the same one came within refreshGap, which allows for a hidden tab's slow timers.
	refreshGap = 90 * time.Second
	// After refreshPeriod a read counts as new again, so that the history shows a page that stays open.
	refreshPeriod = time.Hour
	maxReads      = 20_000
)

// read identifies what one session has asked, from where, and how that ended. The gateway alone decides what is a refresh:
// a page that could say so could keep its reads out of the history.
type read struct {
	question [sha256.Size]byte
	client   netip.Addr
	status   int
}

// question is zero for a request that may change something, and for the download of a recording or a report.
func (e chainRequest) question() [sha256.Size]byte {
	asks := e.method == http.MethodPost && (strings.HasSuffix(e.path, "reviews") || e.path == own+"grantoffers")
	reads := e.method == http.MethodGet && !strings.HasSuffix(e.path, "/cast") && e.path != own+"history/access"
	if e.as == nil || !asks && !reads {
		return [sha256.Size]byte{}
	}
	return sha256.Sum256(fmt.Appendf(nil, "%q %d %q %q %q %q",
		e.as.caller().Credential.ID(), e.as.Expires.UnixNano(), e.method, e.path, e.query.Encode(), e.body))
}

// NoteRefresh reports whether a call that has ended only repeats a session's recent read, and if so notes that for the audit log.
func (c *Console) NoteRefresh(ended *call.Call) bool {
	sent, _ := ended.Context().Value(passageKey{}).(*passage)
	if sent == nil || sent.question == [sha256.Size]byte{} {
		return false
	}
	key := read{sent.question, ended.Client(), ended.Status()}
	value, _ := c.reads.Get(key)
	first, _ := value.(time.Time)
	refresh := time.Since(first) < refreshPeriod
	if refresh {
		auditnote.Add(ended.Context(), auditnote.ConsoleRefresh, "true")
	} else {
		first = time.Now()
	}
	c.reads.Add(key, first, refreshGap)
	return refresh
}
