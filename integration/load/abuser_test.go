package load

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// The loads run in a process of their own. Among their thousands of goroutines, the ordinary user would measure its own wait.
const abuserVariable = "GATEHOUSE_TEST_ABUSER"

// job is what each of some workers repeats, at most once in the interval.
type job struct {
	Workers  int
	Interval time.Duration
	// With a method, it is a request, and a %d in its body becomes a new number each time. Without one, it opens a
	// connection, writes the body if there is one, and waits.
	Token, Method, Path, Body, ContentType string
	// Stalls leaves out a request's last byte. HTTP1 is for connections that outlast a refusal.
	Stalls, HTTP1 bool
}

type abuserPlan struct {
	Addr, CA string
	Jobs     []job
}

const closed, stillOpen = "closed", "open at the end"

// outcomes counts how each job has ended.
type outcomes struct {
	mu     sync.Mutex
	counts []map[string]int
}

func (o *outcomes) lacks(job int, outcome, name string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.counts[job][outcome] == 0 {
		return fmt.Errorf("%s never ended in %s: %v", name, outcome, o.counts[job])
	}
	return nil
}

func startAbuser(t *testing.T, plan abuserPlan) (seen *outcomes, stop func()) {
	seen = &outcomes{}
	for range plan.Jobs {
		seen.counts = append(seen.counts, map[string]int{})
	}
	// Real callers have their own machines, and take none of the gateway's cores to make their requests.
	child := exec.CommandContext(t.Context(), "nice", "-n", "10", os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), abuserVariable+"=1"), os.Stderr
	orders, reports := Must(child.StdinPipe())(t), Must(child.StdoutPipe())(t)
	Check(t, child.Start())
	Check(t, json.NewEncoder(orders).Encode(plan))
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(reports); lines.Scan(); {
			number, outcome, _ := strings.Cut(lines.Text(), " ")
			job, _ := strconv.Atoi(number)
			seen.mu.Lock()
			seen.counts[job][outcome]++
			seen.mu.Unlock()
		}
	})
	return seen, func() {
		orders.Close()
		reading.Wait()
		Check(t, child.Wait())
	}
}

// runAbuser is that process. It reports each outcome in a line, and ends when its input does.
func runAbuser() {
	var plan abuserPlan
	if err := json.NewDecoder(os.Stdin).Decode(&plan); err != nil {
		panic(err)
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM([]byte(plan.CA))
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for number, j := range plan.Jobs {
		transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: !j.HTTP1, MaxIdleConnsPerHost: j.Workers}
		for worker := range j.Workers {
			running.Go(func() {
				for pause := j.Interval * time.Duration(worker) / time.Duration(j.Workers); sleep.For(ctx, pause) && ctx.Err() == nil; {
					began, outcome := time.Now(), ""
					if j.Method == "" {
						outcome = j.hold(ctx, plan.Addr, config)
					} else {
						outcome = j.send(ctx, plan.Addr, transport)
					}
					if ctx.Err() != nil {
						outcome = stillOpen
					}
					fmt.Println(number, outcome)
					pause = time.Until(began.Add(j.Interval))
				}
			})
		}
	}
	io.Copy(io.Discard, os.Stdin)
	stop()
	running.Wait()
}

// silence is the end of a body that never comes.
type silence struct{ done <-chan struct{} }

func (s silence) Read([]byte) (int, error) {
	<-s.done
	return 0, io.ErrUnexpectedEOF
}

func (j job) send(ctx context.Context, addr string, transport http.RoundTripper) string {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body := strings.NewReader(strings.Replace(j.Body, "%d", Unique(""), 1))
	req, _ := http.NewRequestWithContext(ctx, j.Method, "https://"+addr+j.Path, body)
	req.Header.Set("Content-Type", cmp.Or(j.ContentType, "application/json"))
	if j.Token != "" {
		req.Header.Set("Authorization", "Bearer "+j.Token)
	}
	if j.Stalls {
		req.Body, req.ContentLength, req.GetBody = io.NopCloser(io.MultiReader(req.Body, silence{ctx.Done()})), req.ContentLength+1, nil
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return closed
	}
	if !j.Stalls {
		io.Copy(io.Discard, res.Body)
	}
	cancel()
	res.Body.Close()
	return strconv.Itoa(res.StatusCode)
}

func (j job) hold(ctx context.Context, addr string, config *tls.Config) string {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return closed
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var stream io.ReadWriter = conn
	if j.Body != "" {
		config = config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(addr)
		stream = tls.Client(conn, config)
		io.WriteString(stream, j.Body)
	}
	status := make([]byte, len("HTTP/1.1 200"))
	n, _ := io.ReadFull(stream, status)
	return cmp.Or(strings.TrimPrefix(string(status[:n]), "HTTP/1.1 "), closed)
}
