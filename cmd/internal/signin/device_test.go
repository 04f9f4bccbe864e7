package signin

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestTheDeviceFlowOutlastsOutagesThatPass(t *testing.T) {
	// Each poll's answer: busy, cut off, pending or done.
	for polls, signsIn := range map[string]bool{"bcbpbcbd": true, "bbbbbbd": false} {
		t.Run(polls, func(t *testing.T) {
			t.Parallel()
			var polled atomic.Int32
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set(routes.OwnAPIHeader, "v1")
				if strings.HasSuffix(r.URL.Path, loginapi.DeviceStartPath) {
					json.NewEncoder(w).Encode(loginapi.Started{URL: "https://provider.example"})
					return
				}
				switch polls[polled.Add(1)-1] {
				case 'b':
					w.WriteHeader(http.StatusServiceUnavailable)
				case 'c':
					panic(http.ErrAbortHandler)
				case 'p':
					json.NewEncoder(w).Encode(loginapi.Issued{Pending: loginapi.AuthorizationPending})
				case 'd':
					json.NewEncoder(w).Encode(loginapi.Issued{Token: "token"})
				}
			}))
			defer server.Close()
			gateway, err := client.Anonymous(client.Place{URL: server.URL, CA: string(pki.Encode(server.Certificate()))}, io.Discard)
			if err != nil {
				t.Fatal(err)
			}
			issued, err := SignOn{Gateway: gateway, Remark: func(string, ...any) {}}.OnDevice(t.Context())
			if (err == nil) != signsIn || (issued.Token == "token") != signsIn {
				t.Errorf("got %+v, %v", issued, err)
			}
		})
	}
}
