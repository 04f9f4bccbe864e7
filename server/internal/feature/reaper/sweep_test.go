package reaper

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestALongPassTakesLargerPagesAndOutlastsCompaction(t *testing.T) {
	var asked []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		page := func(metadata, name string) {
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"SecretList","metadata":{%s},"items":[{"metadata":{"name":%q}}]}`, metadata, name)
		}
		asked = append(asked, r.Method+" "+path.Base(r.URL.Path)+" "+r.URL.RawQuery)
		switch next := r.URL.Query().Get("continue"); {
		case r.Method == http.MethodDelete:
			io.WriteString(w, `{"apiVersion":"v1","kind":"Status","status":"Success"}`)
		case next == "":
			page(`"continue":"a","remainingItemCount":1000000`, "alive")
		case next == "a":
			page(`"continue":"b","remainingItemCount":20000`, "alive")
		case next == "b":
			w.WriteHeader(http.StatusGone)
			io.WriteString(w,
				`{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410,"metadata":{"continue":"c"}}`)
		default:
			page("", "dead")
		}
	}))
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}).CoreV1().RESTClient()
	err := sweep(t.Context(), client, "secrets", func(s *corev1.Secret) (bool, error) { return s.Name == "dead", nil })
	server.Close()
	want := []string{
		"GET secrets continue=&limit=500", "GET secrets continue=a&limit=5000", "GET secrets continue=b&limit=1000",
		"GET secrets continue=c&limit=500", "DELETE dead ",
	}
	if err != nil || !slices.Equal(asked, want) {
		t.Errorf("%v, after %q", err, asked)
	}
}
