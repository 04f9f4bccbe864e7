package policies

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strings"
	"time"
	"unicode"

	"golang.org/x/time/rate"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/admission"
	webhookrequest "k8s.io/apiserver/pkg/admission/plugin/webhook/request"
	"k8s.io/apiserver/pkg/warning"
	strictjson "sigs.k8s.io/json"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// What a webhook may send.
const (
	maxAnswer                = 3 << 20
	maxText                  = 1 << 10
	maxWarningsOrAnnotations = 16
)

type webhook struct {
	v1.Webhook
	client   *http.Client
	log      *slog.Logger
	failures rate.Sometimes
}

func newWebhook(settings v1.Webhook, log *slog.Logger) *webhook {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(settings.CABundle) > 0 {
		trust.RootCAs = x509.NewCertPool()
		trust.RootCAs.AppendCertsFromPEM(settings.CABundle) // If it holds none, nothing is trusted.
	}
	return &webhook{
		Webhook:  settings,
		client:   peer.Client(relay.NewPool(trust, 30*time.Second, false)),
		log:      log,
		failures: rate.Sometimes{Interval: time.Second},
	}
}

// ask puts a write to the policy's webhook, and applies its patch unless it is on trial.
func (p *policy) ask(
	ctx context.Context, in *input, a admission.Attributes, o admission.ObjectInterfaces, interest admit.Interest,
) verdict {
	w := p.webhook
	answer, err := w.call(ctx, in)
	if err == nil && answer.Allowed && len(answer.Patch) > 0 && interest == admit.Enforce {
		if err = mutate(in, a, o, answer); err == nil {
			auditnote.Add(ctx, admit.MutatedNote, p.Name)
		}
	}
	if err != nil {
		if ctx.Err() == nil {
			w.failures.Do(func() { w.log.Warn("an admission webhook failed", "error", err) })
		}
		if errors.Is(err, context.DeadlineExceeded) {
			return verdict{failure: fmt.Sprintf("its webhook did not answer within %ds", w.TimeoutSeconds)}
		}
		return verdict{failure: "its webhook gave no usable answer"}
	}
	p.relayWarningsAndAnnotations(ctx, a, answer)
	switch {
	case answer.Allowed:
		return verdict{}
	case !admit.MayQuoteObject(ctx):
		return verdict{refusal: admit.WithheldWords}
	case answer.Result == nil:
		return verdict{refusal: "its webhook gave no reason"}
	}
	return verdict{
		refusal: cmp.Or(printableLine(answer.Result.Message), printableLine(string(answer.Result.Reason)), "its webhook gave no reason"),
	}
}

func (p *policy) relayWarningsAndAnnotations(ctx context.Context, a admission.Attributes, answer *webhookrequest.AdmissionResponse) {
	if p.Spec.Mode != v1.ModeAudit && admit.MayQuoteObject(ctx) {
		for _, text := range answer.Warnings[:min(len(answer.Warnings), maxWarningsOrAnnotations)] {
			warning.AddWarning(ctx, "", printableLine(text))
		}
	}
	if len(answer.AuditAnnotations) <= maxWarningsOrAnnotations {
		for key, value := range answer.AuditAnnotations {
			// Under a domain of its own, so that it cannot pass for the gateway's. A bad key is dropped.
			_ = a.AddAnnotation(p.Name+".admission."+v1.GroupName+"/"+key, printableLine(value))
		}
	}
}

func (w *webhook) call(ctx context.Context, in *input) (*webhookrequest.AdmissionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(w.TimeoutSeconds)*time.Second)
	defer cancel()
	asked, err := in.review()
	if err != nil {
		return nil, err
	}
	asked.UID = uuid.NewUUID()
	review := &admissionv1.AdmissionReview{Request: asked}
	review.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind("AdmissionReview"))
	body, err := json.Marshal(review)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Content-Type":      {"application/json"},
		"Accept":            {"application/json"},
		"User-Agent":        {"gatehouse/admission"},
		"Gatehouse-Cluster": {in.cluster},
		// Empty, it is not sent, and lets net/http ask again if a kept connection has been closed.
		"Idempotency-Key": nil,
	}
	res, err := w.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %d", res.StatusCode)
	}
	if body, err = io.ReadAll(io.LimitReader(res.Body, maxAnswer)); err != nil {
		return nil, err
	}
	review = &admissionv1.AdmissionReview{}
	if strictjson.UnmarshalCaseSensitivePreserveInts(body, review) != nil {
		return nil, errors.New("its answer is no AdmissionReview in JSON of at most 3 MiB")
	}
	return webhookrequest.VerifyAdmissionResponse(asked.UID, w.Mutating, review)
}

// mutate changes the object only if the whole patch applies.
func mutate(in *input, a admission.Attributes, o admission.ObjectInterfaces, answer *webhookrequest.AdmissionResponse) error {
	if answer.PatchType != admissionv1.PatchTypeJSONPatch || a.GetObject() == nil {
		return errors.New("its patch is no JSONPatch, or there is no object to patch")
	}
	patch, err := jsonpatch.DecodePatch(answer.Patch)
	if err != nil {
		return fmt.Errorf("reading its patch: %w", err)
	}
	document, err := json.Marshal(in.object)
	if err == nil {
		document, err = patch.Apply(document)
	}
	if err != nil {
		return fmt.Errorf("applying its patch: %w", err)
	}
	patched, err := o.GetObjectCreater().New(a.GetKind())
	if err != nil {
		return err
	}
	if unknown, err := strictjson.UnmarshalStrict(document, patched); err != nil || len(unknown) > 0 {
		return fmt.Errorf("its patch makes no valid object: %w", errors.Join(append(unknown, err)...))
	}
	o.GetObjectDefaulter().Default(patched)
	patched.GetObjectKind().SetGroupVersionKind(a.GetObject().GetObjectKind().GroupVersionKind())
	// The own API's internal and served types are the same.
	reflect.ValueOf(a.GetObject()).Elem().Set(reflect.ValueOf(patched).Elem())
	return nil
}

// printableLine makes foreign text one short line that a header and a terminal take as text.
func printableLine(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }), " ")
	if len(text) > maxText {
		return strings.ToValidUTF8(text[:maxText], "") + "..."
	}
	return text
}
