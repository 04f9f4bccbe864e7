package passkeys

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/condition"
)

// touch answers a PasskeyTouch.
func (s *Service) touch(ctx context.Context, asked *v1.PasskeyTouch) error {
	c, err := s.begin(ctx)
	if err != nil {
		return err
	}
	challenged, err := c.open(&asked.Spec.Proof, toVerify)
	if err != nil {
		return err
	}
	touch := v1.PasskeyTouchStatus{Credential: challenged.Target, At: metav1.NowMicro()}
	if _, err := c.accept(ctx, challenged, &asked.Spec.Proof, &touch); err != nil {
		return err
	}
	auditnote.Add(ctx, "gatehouse.auth/verified", touch.Credential)
	asked.Spec, asked.Status = v1.PasskeyTouchSpec{}, touch
	return nil
}

// Confirm fails unless a proof is the caller's touch for the grant or the approval with a UID. It verifies no credential.
func (s *Service) Confirm(ctx context.Context, proof *v1.PasskeyProof, approves types.UID) error {
	c, err := s.begin(ctx)
	if err != nil {
		return err
	}
	challenged, err := c.open(proof, toApprove)
	if err != nil {
		return err
	}
	if challenged.Target != string(approves) {
		return c.refuse("its challenge was for another request")
	}
	_, err = c.accept(ctx, challenged, proof, nil)
	return err
}

// accept verifies an assertion, and notes its use in the key, with a touch if there is one.
func (c *ceremony) accept(
	ctx context.Context, challenged state, proof *v1.PasskeyProof, touch *v1.PasskeyTouchStatus,
) (*v1.Passkey, error) {
	answer, err := protocol.ParseCredentialRequestResponseBytes([]byte(proof.Response))
	if err == nil {
		_, err = c.library.ValidateLogin(c, challenged.Session, answer)
	}
	if err != nil {
		return nil, c.refuseAnswer(err)
	}
	if err := c.spend(ctx, challenged); err != nil {
		return nil, err
	}
	// The library has found it among these.
	key := c.keys[slices.IndexFunc(c.keys, func(k *v1.Passkey) bool { return bytes.Equal(k.Status.CredentialID, answer.RawID) })]
	counter := int64(answer.Response.AuthenticatorData.Counter)
	key, err = c.Keys.Change(ctx, key, nil, func(key *v1.Passkey) error {
		// Synced passkeys keep it at zero.
		if counter <= key.Status.Counter && key.Status.Counter != 0 {
			return c.refuse("the key's count of signatures has gone back, so it may have been copied; if that happens again, replace it")
		}
		key.Status.Counter, key.Status.LastUsedAt, key.Status.Touches = counter, metav1.Now(), withTouch(key.Status.Touches, touch)
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.Count(true)
	auditnote.Add(ctx, keyNote, key.Name)
	return key, nil
}

// keyNote names the passkey in an audit event.
const keyNote = "gatehouse.auth/passkey"

// withTouch takes nil for none. It forgets those that no rule can ask for any more, and past the limit the oldest.
func withTouch(touches []v1.PasskeyTouchStatus, touch *v1.PasskeyTouchStatus) []v1.PasskeyTouchStatus {
	touches = slices.DeleteFunc(touches, func(old v1.PasskeyTouchStatus) bool {
		return time.Since(old.At.Time) > condition.LongestTouch || touch != nil && old.Credential == touch.Credential
	})
	if touch != nil {
		touches = append(touches, *touch)
	}
	return touches[max(0, len(touches)-maxTouches):]
}
