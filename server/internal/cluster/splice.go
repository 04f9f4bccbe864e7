package cluster

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// linger is how long one direction of a stream may be silent after the other has
// ended. Closing at once would answer a late ping with a reset, which throws away
// what a slow client has yet to read.
const linger = 30 * time.Second

// splice joins the client to the cluster after a 101. ReverseProxy's own splice
// drops the reply's tail when a write to the cluster fails, and outlives its context.
func (c *Cluster) splice(in *call.Call, res *http.Response) error {
	cluster, ok := res.Body.(io.ReadWriteCloser)
	if !ok || in.Upgrade == "" || !strings.EqualFold(res.Header.Get("Upgrade"), in.Upgrade) {
		return c.badGateway("it switched to a protocol that was not asked for")
	}
	client, buffered, err := http.NewResponseController(in.Writer()).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	defer closeOnEnd(in.Context(), cluster)()
	if writeSwitch(buffered.Writer, res.Header) != nil {
		return errSpliced
	}

	abort := func() {
		_ = cluster.Close()
		_ = client.SetDeadline(time.Now())
	}
	sent := make(chan struct{})
	lastWord := time.AfterFunc(linger, abort)
	lastWord.Stop()
	defer lastWord.Stop()
	go func() {
		defer close(sent)
		// The cluster may have stopped reading and still have bytes on their way.
		if _, err := io.Copy(&untilBroken{to: cluster}, buffered.Reader); err != nil {
			abort()
			return
		}
		closeWrite(cluster)
		lastWord.Reset(linger)
	}()
	_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
		n, err := client.Write(data)
		if err != nil {
			abort()
		} else if lastWord.Stop() {
			lastWord.Reset(linger)
		}
		return n, err
	}), cluster)
	closeWrite(client)
	lastWord.Reset(linger)
	<-sent
	return errSpliced
}

func writeSwitch(w *bufio.Writer, header http.Header) error {
	// A bufio.Writer keeps its first error for Flush.
	_, _ = w.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(w)
	_, _ = w.WriteString("\r\n")
	return w.Flush()
}

func closeWrite(w io.Writer) {
	if half, ok := w.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // If it fails the peer is gone, which its reader will find.
	}
}

// untilBroken discards what it is given once a write has failed.
type untilBroken struct {
	to     io.Writer
	broken bool
}

func (w *untilBroken) Write(data []byte) (int, error) {
	if !w.broken {
		_, err := w.to.Write(data)
		w.broken = err != nil
	}
	return len(data), nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
