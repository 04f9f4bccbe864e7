package policies

import (
	"github.com/google/cel-go/cel"
	celast "github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

// freeCondition is the overload of a loop's condition that is a constant, and so has no cost.
const freeCondition = "gatehouse_constant_loop_condition"

// linearLoops makes a loop take time by its length.
//
// cel-go's cost tracker keeps a stack of results, which it searches at every step. It takes a result off, with all above
// it, only when a call uses that as an argument. Nothing uses those of a loop's condition and step, so they pile up, and
// 50,000 keys take seconds. Here each condition claims its own previous result as an argument. No cost rises by that, and
// a step of a loop may cost one less.
func linearLoops(checked *cel.Ast) []cel.ProgramOption {
	conditions := map[int64]bool{}
	celast.PostOrderVisit(checked.NativeRep().Expr(), celast.NewExprVisitor(func(e celast.Expr) {
		if e.Kind() == celast.ComprehensionKind {
			conditions[e.AsComprehension().LoopCondition().ID()] = true
		}
	}))
	return []cel.ProgramOption{
		cel.CustomDecoratorV2(func(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
			if !conditions[step.ID()] {
				return step, nil
			}
			return &loopCondition{step, []interpreter.InterpretableV2{step}}, nil
		}),
		cel.CostTrackerOptions(interpreter.OverloadCostTracker(freeCondition, func([]ref.Val, ref.Val) *uint64 { return new(uint64) })),
	}
}

// loopCondition is an interpreter.InterpretableCall whose one argument is itself.
type loopCondition struct {
	interpreter.InterpretableV2
	args []interpreter.InterpretableV2
}

func (c *loopCondition) Args() []interpreter.InterpretableV2 { return c.args }
func (*loopCondition) Function() string                      { return "@loop_condition" }

func (c *loopCondition) OverloadID() string {
	if _, constant := c.InterpretableV2.(interpreter.InterpretableConst); constant {
		return freeCondition
	}
	return ""
}
