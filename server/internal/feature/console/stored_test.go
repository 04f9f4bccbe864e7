package console

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// storedByFormat1 is a session as the first release wrote it, with every field set. It never changes.
const storedByFormat1 = `{"User":{"Name":"ann","UID":"u1","Groups":["dev"],"Extra":{"team":["shop"]}},` +
	`"Credential":{"Kind":"token","Name":"t1","UserUID":"u1","DerivedFrom":["token:t0"],"Expires":"2030-01-01T00:00:00Z",` +
	`"Login":true,"SignedOn":"2030-01-01T00:00:00Z","Identity":{"issuer":"https://issuer","subject":"s1"},"Series":"r1",` +
	`"Aliases":["token:t2"],"RecheckAt":"2030-01-01T00:00:00Z",` +
	`"Scopes":[{"Text":"role:edit:shop:!","Role":"edit","Namespace":"shop","Escalating":true}],"Clusters":["prod"],"BreakGlass":true},` +
	`"Certificates":["AQI="],"OwnsLogin":true,"Issuers":"i1","Expires":"2030-01-01T00:00:00Z"}`

func TestASessionOfTheFirstReleaseIsReadWholeAndWrittenAlike(t *testing.T) {
	var stored record
	if err := json.Unmarshal([]byte(storedByFormat1), &stored); err != nil {
		t.Fatal(err)
	}
	moment := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	want := &identity.Caller{
		User: &user.DefaultInfo{Name: "ann", UID: "u1", Groups: []string{"dev"}, Extra: map[string][]string{"team": {"shop"}}},
		Credential: identity.Credential{
			Kind: identity.Token, Name: "t1", UserUID: "u1", DerivedFrom: []string{"token:t0"}, Expires: moment,
			Login: true, SignedOn: moment, Identity: v1.Identity{Issuer: "https://issuer", Subject: "s1"}, Series: "r1",
			Aliases: []string{"token:t2"}, RecheckAt: moment,
			Scopes: scope.ParseAll([]string{"role:edit:shop:!"}), Clusters: []string{"prod"}, BreakGlass: true,
		},
	}
	if difference := cmp.Diff(want, stored.caller(), cmpopts.EquateComparable(netip.Addr{})); difference != "" {
		t.Error(difference)
	}
	if written, err := json.Marshal(stored); err != nil || string(written) != storedByFormat1 {
		t.Errorf("it is written as %s, %v", written, err)
	}
}
