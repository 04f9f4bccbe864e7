package authn

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAChallengeIsOneGatewaysAndEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own, other := &SSHLogin{Key: []byte("own")}, &SSHLogin{Key: []byte("other")}
		challenge := own.Challenge()
		time.Sleep(challengeLife)
		if own.nonceOf(challenge) == "" || own.nonceOf(challenge) == own.nonceOf(own.Challenge()) {
			t.Error("a challenge in its time has no nonce of its own")
		}
		if other.nonceOf(challenge) != "" || own.nonceOf("9"+challenge) != "" {
			t.Error("another gateway's challenge, or a lengthened one, counts")
		}
		time.Sleep(time.Second)
		if own.nonceOf(challenge) != "" {
			t.Error("a challenge outlives its end")
		}
	})
}
