package policies

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
)

func withKeys(count int) *input {
	data := tree{}
	for i := range count {
		data[fmt.Sprint("key", i)] = "value"
	}
	return &input{object: tree{"data": data, "list": []any{"a", "b", "c"}}, request: admissionv1.AdmissionRequest{DryRun: new(false)}}
}

func TestLoopsKeepTheirResultsAndNearlyTheirCosts(t *testing.T) {
	c, variables := newCompiler(), withKeys(30).variables()
	environments, _ := c.environments()
	env := environments.StoredExpressionsEnv()
	for _, expression := range []string{
		"object.data.all(k, k != 'password')",
		"object.data.all(k, v, v.startsWith('val'))",
		"object.list.exists(x, x == 'b')",
		"object.data.exists_one(k, k == 'key1')",
		"'a' + 'b' in object.list.map(x, x + 'b').filter(x, x.size() < 3)",
		"object.list.all(x, object.data.all(k, (x + k).size() > 2)) == !false",
		"object.list.map(x, [x, x].map(y, y + x)).size() == 2",
	} {
		ast, _ := env.Compile(expression)
		plain, _ := env.Program(ast)
		want, wantDetails, _ := plain.Eval(variables)
		got, details, err := c.compile(v1.Validation{Expression: expression}, false).program.Eval(variables)
		cost, wantCost := *details.ActualCost(), *wantDetails.ActualCost()
		if err != nil || got != want || cost > wantCost || cost < wantCost*3/4 {
			t.Errorf("%s: got %v (%v) at a cost of %d, want %v at %d", expression, got, err, cost, want, wantCost)
		}
	}
}

func TestExpressionsShareOneBudgetAndOneDeadlineForARequest(t *testing.T) {
	loop := newCompiler().compile(v1.Validation{Expression: "object.data.all(k, k != 'password')"}, false)
	// With cel-go's own loops, these would take longer than the deadline.
	if v := evaluate(t.Context(), []condition{loop}, withKeys(50_000), &budget.Work{}); v.refusal != "" {
		t.Errorf("50,000 keys got %q", v.refusal)
	}
	var costly, slow budget.Work
	costly.Cost.Store(9_990_000)
	slow.Time.Store(int64(requestTime) - 1000)
	for want, work := range map[string]*budget.Work{"cost of 10000000": &costly, "the 3s that all expressions": &slow} {
		if v := evaluate(t.Context(), slices.Repeat([]condition{loop}, 5), withKeys(2000), work); !strings.Contains(v.refusal, want) {
			t.Errorf("got %q, want %q", v.refusal, want)
		}
	}
}
