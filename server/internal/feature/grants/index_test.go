package grants

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

func grantIn(phases ...v1.GrantPhase) *v1.Grant {
	g := &v1.Grant{
		ObjectMeta: metav1.ObjectMeta{Name: "g", UID: "1"}, Spec: v1.GrantSpec{User: "alice", Cluster: "c"},
		Status: v1.GrantStatus{UserUID: "a", ExpiresAt: metav1.NewTime(time.Now().Add(time.Hour))},
	}
	for _, g.Status.Phase = range phases {
		g.Status.Steps = append(g.Status.Steps, v1.GrantStep{Phase: g.Status.Phase})
	}
	return g
}

func alice() *identity.Caller {
	return &identity.Caller{User: &user.DefaultInfo{Name: "alice"}, Credential: identity.Credential{UserUID: "a"}}
}

func TestAGrantEndsOnTimeWithNoWordFromTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var x Index
		x.Set("g", grantIn(v1.GrantPending, v1.GrantActive))
		shared := alice()
		with := x.Apply(shared, "c")
		if len(with.User.Groups) != 1 || time.Until(with.Credential.RecheckAt) != time.Hour || len(shared.User.Groups) > 0 {
			t.Fatalf("got %+v from %+v", with, shared)
		}
		if len(x.Reapply(shared, with.Grants).Grants) != 1 ||
			len(x.Reapply(shared, nil).Grants) > 0 || len(x.Apply(shared, "other").Grants) > 0 {
			t.Error("it counts for a stream that began without it, or in another cluster, or not at all")
		}
		time.Sleep(time.Hour)
		if len(x.Reapply(shared, with.Grants).Grants) > 0 {
			t.Error("it has outlasted its end")
		}
	})
}

func TestALateEventRevivesNoGrant(t *testing.T) {
	var x Index
	x.Set("g", grantIn(v1.GrantPending, v1.GrantActive))
	if affectedUser := x.Set("g", grantIn(v1.GrantPending, v1.GrantActive, v1.GrantRevoked)); affectedUser != "alice" {
		t.Errorf("the loser is %q", affectedUser)
	}
	x.Set("g", grantIn(v1.GrantPending, v1.GrantActive))
	if len(x.Apply(alice(), "c").Grants) > 0 {
		t.Error("it is active again")
	}
}
