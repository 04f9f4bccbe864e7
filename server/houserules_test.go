package server

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// A reader takes the header of an if or a switch for a test, and overlooks what it changes.
func TestNoActionHidesInAHeader(t *testing.T) {
	const root = ".."
	files, read := token.NewFileSet(), 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || filepath.Ext(path) != ".go":
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil || ast.IsGenerated(file) {
			return err
		}
		read++
		for _, action := range hiddenActions(file) {
			t.Errorf("%s: put this action on a line of its own, before the if or switch", files.Position(action.Pos()))
		}
		return nil
	})
	if err != nil || read == 0 {
		t.Fatalf("read %d files: %v", read, err)
	}
}

func TestHiddenActionsAreToldFromDeclarationsAndCheckedCalls(t *testing.T) {
	for statement, hidden := range map[string]bool{
		"if ready {}":                               false,
		"if n := count(); n > most {}":              false,
		"if err = save(); err != nil {}":            false,
		"if s.v, s.err = f(); s.err != nil {}":      false,
		"if v, ok = find(); !ok {}":                 false,
		"switch v, err = f(); { case err != nil: }": false,

		"if c.Notice(d); !d.Allowed {}":       true,
		"if delete(m, k); len(m) == 0 {}":     true,
		"if n++; n > most {}":                 true,
		"if n += f(); n > most {}":            true,
		"if <-done; failed {}":                true,
		"if x = y; unrelated {}":              true,
		"if err = cause; err != nil {}":       true,
		"if err = save(); unrelated {}":       true,
		"if s.err = save(); err != nil {}":    true,
		"if n = count(); n > most {}":         true,
		"if v, err = f(), g(); err != nil {}": true,
		"if a {} else if flush(); b {}":       true,
		"switch flush(); {}":                  true,
		"switch flush(); v.(type) {}":         true,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() { "+statement+" }", 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(hiddenActions(file)) > 0; got != hidden {
			t.Errorf("%s: hides an action: got %t, want %t", statement, got, hidden)
		}
	}
}

// hiddenActions returns the statements in the headers of ifs and switches that do not belong there.
func hiddenActions(file *ast.File) (actions []ast.Stmt) {
	for node := range ast.Preorder(file) {
		var header ast.Stmt
		var conditions []ast.Expr
		switch node := node.(type) {
		case *ast.IfStmt:
			header, conditions = node.Init, []ast.Expr{node.Cond}
		case *ast.TypeSwitchStmt:
			header = node.Init
		case *ast.SwitchStmt:
			header = node.Init
			if node.Tag != nil {
				conditions = append(conditions, node.Tag)
			}
			for _, clause := range node.Body.List {
				conditions = append(conditions, clause.(*ast.CaseClause).List...)
			}
		}
		if header != nil && !mayStayInHeader(header, conditions) {
			actions = append(actions, header)
		}
	}
	return actions
}

// mayStayInHeader accepts a declaration, and an assignment from one call whose last result is an error or an ok
// that a condition tests. It has no types, so it goes by that result's name.
func mayStayInHeader(header ast.Stmt, conditions []ast.Expr) bool {
	assignment, ok := header.(*ast.AssignStmt)
	if !ok {
		return false
	}
	if assignment.Tok == token.DEFINE {
		return true
	}
	if _, isCall := assignment.Rhs[0].(*ast.CallExpr); !isCall || assignment.Tok != token.ASSIGN || len(assignment.Rhs) > 1 {
		return false
	}
	result := types.ExprString(assignment.Lhs[len(assignment.Lhs)-1])
	name := result[strings.LastIndex(result, ".")+1:]
	if name != "ok" && name != "err" && !strings.HasSuffix(name, "Err") {
		return false
	}
	for _, condition := range conditions {
		for node := range ast.Preorder(condition) {
			if expression, ok := node.(ast.Expr); ok && types.ExprString(expression) == result {
				return true
			}
		}
	}
	return false
}
