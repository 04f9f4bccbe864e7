package policies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/util/version"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
)

// requestTime is for all the expressions that judge one request. They also share Kubernetes' budget of cost.
const requestTime = 3 * time.Second

var (
	errRequestTime = fmt.Errorf("went over the %s that all expressions may take for one request", requestTime)
	errRequestCost = fmt.Errorf("went over the cost of %d that all expressions may have for one request", celconfig.RuntimeCELCostBudget)
)

// compiler has Kubernetes' CEL libraries and its cost limit. It is made on first use.
type compiler struct {
	environments func() (*environment.EnvSet, error)
}

func newCompiler() compiler { return compiler{sync.OnceValues(newEnvironments)} }

// newEnvironments gives request and user types, so that a misspelt field is found when
// it is written.
func newEnvironments() (*environment.EnvSet, error) {
	type fields = map[string]*apiservercel.DeclType
	record := func(name string, members fields) *apiservercel.DeclType {
		declared := map[string]*apiservercel.DeclField{}
		for member, t := range members {
			declared[member] = apiservercel.NewDeclField(member, t, true, nil, nil)
		}
		return apiservercel.NewObjectType("gatehouse."+name, declared)
	}
	text := apiservercel.StringType
	texts := apiservercel.NewListType(text, -1)
	u := record("User", fields{"username": text, "uid": text, "groups": texts, "extra": apiservercel.NewMapType(text, texts, -1)})
	request := record("Request", fields{
		"cluster": text, "operation": text, "name": text, "namespace": text, "subResource": text,
		"kind":     record("Kind", fields{"group": text, "version": text, "kind": text}),
		"resource": record("Resource", fields{"group": text, "version": text, "resource": text}),
		"userInfo": u, "dryRun": apiservercel.BoolType, "options": apiservercel.DynType,
	})
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions: []cel.EnvOption{
			cel.Variable("object", cel.DynType), cel.Variable("oldObject", cel.DynType),
			cel.Variable("request", request.CelType()), cel.Variable("user", u.CelType()),
		},
		DeclTypes: []*apiservercel.DeclType{request, u},
	})
}

// condition is a compiled validation, or one that has a fault.
type condition struct {
	v1.Validation
	program cel.Program
	fault   error
}

// compile is stricter with a new expression: it may use only what the release before
// this one can evaluate too.
func (c compiler) compile(validation v1.Validation, isNew bool) condition {
	compiled := condition{Validation: validation}
	environments, err := c.environments()
	compiled.fault = err
	if err != nil {
		return compiled
	}
	env := environments.StoredExpressionsEnv()
	if isNew {
		env = environments.NewExpressionsEnv()
	}
	switch ast, issues := env.Compile(validation.Expression); {
	case issues.Err() != nil:
		first := issues.Errors()[0]
		compiled.fault = fmt.Errorf("line %d, column %d: %s", first.Location.Line(), first.Location.Column()+1, first.Message)
	case !ast.OutputType().IsExactType(cel.BoolType) && !ast.OutputType().IsExactType(cel.DynType):
		compiled.fault = fmt.Errorf("must be true or false, and is of the type %s", ast.OutputType())
	default:
		compiled.program, compiled.fault = env.Program(ast, append(linearLoops(ast), cel.InterruptCheckFrequency(1))...)
	}
	return compiled
}

// evaluate returns the messages of all conditions that are false, so that one attempt shows
// what to mend. It stops at one that fails.
func evaluate(ctx context.Context, conditions []condition, in *input, work *budget.Work) verdict {
	done, err := budget.Turn(ctx)
	if err != nil {
		return verdict{refusal: "the request ended before it was judged"}
	}
	defer done()
	variables := in.variables()
	var messages []string
	for i, c := range conditions {
		holds, err := c.holds(ctx, variables, work)
		if err != nil {
			messages = append(messages, strings.TrimSpace(fmt.Sprintf("%s (validations[%d] %v)", c.Message, i, err)))
			break
		}
		if !holds {
			messages = append(messages, cmp.Or(c.Message, "this is false: "+printableLine(c.Expression)))
		}
	}
	return verdict{refusal: strings.Join(messages, "; ")}
}

func (c condition) holds(ctx context.Context, variables tree, work *budget.Work) (bool, error) {
	if c.fault != nil {
		return false, errors.New("does not compile")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, requestTime-time.Duration(work.Time.Load()), errRequestTime)
	defer cancel()
	if work.Cost.Load() > celconfig.RuntimeCELCostBudget {
		return false, errRequestCost
	} else if errors.Is(context.Cause(ctx), errRequestTime) {
		return false, errRequestTime
	}
	began := time.Now()
	value, details, err := c.program.ContextEval(ctx, variables)
	work.Time.Add(int64(time.Since(began)))
	if cost := details.ActualCost(); cost != nil {
		work.Cost.Add(int64(min(*cost, celconfig.PerCallLimit))) //nolint:gosec // At most that.
	}
	if err == nil {
		if holds, ok := value.Value().(bool); ok {
			return holds, nil
		}
		return false, errors.New("is neither true nor false")
	}
	// CEL's own words may quote a value. A key that stands in the expression tells nothing new.
	key, missing := strings.CutPrefix(err.Error(), "no such key: ")
	switch cancelled := (interpreter.EvalCancelledError{}); {
	case errors.As(err, &cancelled) && cancelled.Cause == interpreter.CostLimitExceeded:
		return false, errors.New("went over the cost limit")
	case errors.Is(context.Cause(ctx), errRequestTime):
		return false, errRequestTime
	case missing && strings.Contains(c.Expression, key):
		return false, fmt.Errorf("found no %q", key)
	}
	return false, errors.New("could not be evaluated on this object")
}
