package console

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

func TestADownloadCanBeEndedWhileItsBrowserDoesNotRead(t *testing.T) {
	began, ended := make(chan *call.Call, 1), make(chan struct{})
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		c := call.New(&reply{header: http.Header{}, body: w}, r)
		defer c.Finish()
		began <- c
		var err error
		for part := make([]byte, 1<<20); err == nil; {
			_, err = c.Writer().Write(part)
		}
	}))
	defer site.Close()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, site.URL, nil)
	res, err := site.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	(<-began).End(errors.New("revoked"))
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatal("the download went on")
	}
}
