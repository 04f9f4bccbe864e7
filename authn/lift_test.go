package authn

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// Whatever a client sends, no carrier is left, and the rest of the query is as it was.
func FuzzLift(f *testing.F) {
	encoded := protocolPrefix + base64.RawURLEncoding.EncodeToString([]byte("secret"))
	f.Add("Bearer secret", "", "")
	f.Add("", "v5.channel.k8s.io,"+encoded, "watch=1")
	f.Add("basic", " , "+strings.ToUpper(encoded)+"=", "a=b&access%5Ftoken=secret&&c=%20+")
	f.Add("", "", "access_token&access_token=%zz&x=access_token")
	f.Fuzz(func(t *testing.T, authorization, protocols, query string) {
		r := &http.Request{URL: &url.URL{Path: "/", RawQuery: query}, Header: http.Header{protocolHeader: {protocols}}}
		r.RequestURI = r.URL.RequestURI()
		want := 0
		if authorization != "" {
			r.Header.Set("Authorization", authorization)
			want++
		}
		before, parseErr := url.ParseQuery(query)
		presented := Lift(r, DefaultTokenParam)

		if r.Header["Authorization"] != nil || r.RequestURI != r.URL.RequestURI() {
			t.Fatalf("left %v and %q", r.Header, r.RequestURI)
		}
		for protocol := range strings.SplitSeq(r.Header.Get(protocolHeader), ",") {
			if strings.HasPrefix(strings.TrimSpace(protocol), protocolPrefix) {
				t.Fatalf("left the subprotocol %q", protocol)
			}
		}
		if parseErr != nil {
			return // The chain refuses it and blanks the query.
		}
		want += len(before[DefaultTokenParam])
		if presented.count < want {
			t.Fatalf("counted %d tokens, want at least %d", presented.count, want)
		}
		before.Del(DefaultTokenParam)
		if after := r.URL.Query(); after.Encode() != before.Encode() {
			t.Fatalf("the query became %v, want %v", after, before)
		}
		for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
			if pair != "" && !slices.Contains(strings.Split(query, "&"), pair) {
				t.Fatalf("%q was respelled", pair)
			}
		}
	})
}
