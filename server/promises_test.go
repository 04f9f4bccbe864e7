package server_test

// These tests keep the exported Go names, the configuration's keys, the routes and the chart's values as they were promised.
// cmd/gatehouse has the same for commands and flags.

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/server/internal/config"
)

const (
	module = "github.com/gatehouse/gatehouse/"
	root   = ".."
)

func TestPromisedGoNames(t *testing.T) {
	var public []string
	for _, path := range goList(t, "-find", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...") {
		if !isInternal(path) {
			public = append(public, path)
		}
	}
	var lines []string
	for _, object := range exported(t, public...) {
		for _, line := range describe(object) {
			lines = append(lines, strings.TrimPrefix(object.Pkg().Path(), module)+": "+line)
		}
	}
	checkPromises(t, "testdata/promises/go-names.txt", lines)
}

func TestPromisedConfigKeys(t *testing.T) {
	checkPromises(t, "testdata/promises/config-keys.txt", describeKeysOf("", reflect.TypeFor[config.Config]()))
}

func describeKeysOf(prefix string, structure reflect.Type) (lines []string) {
	for field := range structure.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		typ := field.Type
		if typ.Kind() == reflect.Pointer {
			typ = typ.Elem()
		}
		switch {
		case field.Anonymous && name == "" && typ.Kind() == reflect.Struct:
			lines = append(lines, describeKeysOf(prefix, typ)...)
		case field.IsExported() && name != "-":
			lines = append(lines, describeKey(prefix+cmp.Or(name, field.Name), typ)...)
		}
	}
	return lines
}

// describeKey returns a line with the key's JSON type, and one for each key below it.
func describeKey(key string, typ reflect.Type) []string {
	if reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return []string{key + " " + typ.Name()} // It has a syntax of its own.
	}
	switch zero := reflect.Zero(typ); {
	case typ.Kind() == reflect.Pointer:
		return describeKey(key, typ.Elem())
	case typ.Kind() == reflect.Struct:
		return append(describeKeysOf(key+".", typ), key+" object")
	case typ.Kind() == reflect.Map:
		return append(describeKey(key+".*", typ.Elem()), key+" object")
	case typ.Kind() == reflect.Slice:
		return append(describeKey(key+"[]", typ.Elem()), key+" array")
	case typ.Kind() == reflect.Bool:
		return []string{key + " boolean"}
	case zero.CanInt() || zero.CanUint():
		return []string{key + " integer"}
	case zero.CanFloat():
		return []string{key + " number"}
	}
	return []string{key + " " + typ.Kind().String()}
}

// The constants are internal, so only their values are promised.
func TestPromisedRoutes(t *testing.T) {
	var lines []string
	for _, object := range exported(t, "./internal/routes/...") {
		if c, ok := object.(*types.Const); ok && c.Val().Kind() == constant.String {
			lines = append(lines, constant.StringVal(c.Val()))
		}
	}
	checkPromises(t, "testdata/promises/routes.txt", lines)
}

func TestPromisedChartValues(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "deploy/helm/gatehouse/values.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	var values map[string]any
	if err := yaml.Unmarshal(text, &values); err != nil {
		t.Fatal(err)
	}
	checkPromises(t, "testdata/promises/chart-values.txt", chartValues("", values))
}

func chartValues(prefix string, values map[string]any) (lines []string) {
	for key, value := range values {
		kind := "null"
		switch value := value.(type) {
		case map[string]any:
			kind = "object"
			lines = append(lines, chartValues(prefix+key+".", value)...)
		case []any:
			kind = "array"
		case string:
			kind = "string"
		case float64:
			kind = "number"
		case bool:
			kind = "boolean"
		}
		lines = append(lines, prefix+key+" "+kind)
	}
	return lines
}

var update = flag.Bool("update", false, "add new promises to the lists in testdata; none is ever removed")

// checkPromises fails if a line of the file is not among those offered, or if one that is offered is not in the file.
// With -update it adds the latter to the file. The tests of cmd/gatehouse have a copy, since test files cannot be imported.
func checkPromises(t *testing.T, file string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	broken, added := without(promised, offered), without(offered, promised)

	if len(broken) > 0 {
		t.Errorf("These promises of %s are gone or have changed:\n\t%s\n"+
			"Users' programs, scripts and files depend on them, so they are kept for good. "+
			"Put them back, and add the new form beside them.",
			file, strings.Join(broken, "\n\t"))
	}
	if len(added) > 0 && (!*update || len(broken) > 0) {
		t.Errorf("These are not in %s yet:\n\t%s\n"+
			"If they are to be kept for good, run this test with -update, which adds them once no promise is broken.",
			file, strings.Join(added, "\n\t"))
	}
	if t.Failed() {
		return
	}

	sorted := without(offered, nil)
	if *update {
		if err := os.WriteFile(file, []byte(strings.Join(sorted, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !slices.Equal(promised, sorted) {
		t.Errorf("%s is out of order or repeats a line; run this test with -update.", file)
	}
}

// without returns the lines that are not among the others, sorted and once each.
func without(lines, others []string) []string {
	rest := map[string]bool{}
	for _, line := range lines {
		rest[line] = true
	}
	for _, line := range others {
		delete(rest, line)
	}
	return slices.Sorted(maps.Keys(rest))
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// goList returns the lines that `go list` prints.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

// exported compiles the packages, and returns what they export.
func exported(t *testing.T, patterns ...string) (objects []types.Object) {
	t.Helper()
	dependOnSource(t)
	args := []string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}
	// The other tests of this run have the packages compiled with the same setting.
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	files := map[string]string{}
	for _, line := range goList(t, append(args, patterns...)...) {
		path, file, _ := strings.Cut(line, " ")
		files[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	for path := range files {
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				objects = append(objects, pkg.Scope().Lookup(name))
			}
		}
	}
	return objects
}

// dependOnSource reads every folder of the source. `go test` does not see what `go list` reads, and would otherwise
// repeat a cached pass after a change.
func dependOnSource(t *testing.T) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// describe returns a line for the object, and one for each of its fields and methods.
func describe(object types.Object) []string {
	name, typ := object.Name(), object.Type()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", name, typeText(typ), object.Val().ExactString())}
	case *types.Var:
		return []string{fmt.Sprintf("var %s %s", name, typeText(typ))}
	case *types.Func:
		return []string{"func " + name + signatureText(object.Signature())}
	}

	declaration := "type " + name
	if generic, ok := typ.(interface{ TypeParams() *types.TypeParamList }); ok {
		declaration += typeParamsText(generic.TypeParams())
	}
	if alias, ok := typ.(*types.Alias); ok {
		declaration += " = " + typeText(alias.Rhs())
	}
	switch underlying := typ.Underlying().(type) {
	case *types.Struct:
		declaration += " struct"
	case *types.Interface:
		// A further method would break those who implement it, so the whole set is one promise.
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, method.Name())
		}
		declaration += " interface{" + strings.Join(methods, ", ") + "}"
	default:
		declaration += " " + typeText(underlying)
	}
	return slices.Concat([]string{declaration}, fields(name, typ, typ), methods(name, typ))
}

// fields describes the owner's fields that are declared in typ, or promoted from a type of this module that it embeds.
func fields(name string, owner, typ types.Type) (lines []string) {
	structure, ok := typ.Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	for i := range structure.NumFields() {
		field := structure.Field(i)
		if found, _, _ := types.LookupFieldOrMethod(owner, true, field.Pkg(), field.Name()); found != field {
			continue // Another of that name hides it.
		}
		if field.Exported() {
			lines = append(lines, "field "+name+"."+fieldText(structure, i))
		}
		if !field.Embedded() {
			continue
		}
		embedded := types.Unalias(field.Type())
		if pointer, ok := embedded.(*types.Pointer); ok {
			embedded = types.Unalias(pointer.Elem())
		}
		named, ok := embedded.(*types.Named)
		if ok && !types.Identical(named, owner) && named.Obj().Pkg() != nil && strings.HasPrefix(named.Obj().Pkg().Path(), module) {
			lines = append(lines, fields(name, owner, named)...)
		}
	}
	return lines
}

func methods(name string, typ types.Type) (lines []string) {
	ofValue := types.NewMethodSet(typ)
	all := ofValue
	if !types.IsInterface(typ) {
		all = types.NewMethodSet(types.NewPointer(typ))
	}
	for selection := range all.Methods() {
		method := selection.Obj()
		if !method.Exported() {
			continue
		}
		receiver := name
		if ofValue.Lookup(method.Pkg(), method.Name()) == nil {
			receiver = "*" + name
		}
		lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, method.Name(), signatureText(selection.Type().(*types.Signature))))
	}
	return lines
}

// typeText is like types.TypeString, but leaves out what is not promised: the names of parameters, and the package of
// an internal type.
func typeText(typ types.Type) string {
	switch typ := typ.(type) {
	case *types.Alias:
		if pkg := typ.Obj().Pkg(); pkg != nil && isInternal(pkg.Path()) {
			return typeText(typ.Rhs())
		}
		return nameText(typ.Obj(), typ.TypeArgs())
	case *types.Named:
		return nameText(typ.Obj(), typ.TypeArgs())
	case *types.Pointer:
		return "*" + typeText(typ.Elem())
	case *types.Slice:
		return "[]" + typeText(typ.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", typ.Len(), typeText(typ.Elem()))
	case *types.Map:
		return "map[" + typeText(typ.Key()) + "]" + typeText(typ.Elem())
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[typ.Dir()] +
			typeText(typ.Elem())
	case *types.Signature:
		return "func" + signatureText(typ)
	case *types.Struct:
		var parts []string
		for i := range typ.NumFields() {
			parts = append(parts, fieldText(typ, i))
		}
		return "struct{" + strings.Join(parts, "; ") + "}"
	case *types.Interface:
		var parts []string
		for embedded := range typ.EmbeddedTypes() {
			parts = append(parts, typeText(embedded))
		}
		for method := range typ.ExplicitMethods() {
			parts = append(parts, method.Name()+signatureText(method.Signature()))
		}
		return "interface{" + strings.Join(parts, "; ") + "}"
	}
	return typ.String()
}

func nameText(object *types.TypeName, args *types.TypeList) string {
	name := object.Name()
	if pkg := object.Pkg(); pkg != nil && !isInternal(pkg.Path()) {
		name = strings.TrimPrefix(pkg.Path(), module) + "." + name
	}
	if args.Len() == 0 {
		return name
	}
	var parts []string
	for arg := range args.Types() {
		parts = append(parts, typeText(arg))
	}
	return name + "[" + strings.Join(parts, ", ") + "]"
}

func fieldText(structure *types.Struct, i int) string {
	field := structure.Field(i)
	text := field.Name() + " " + typeText(field.Type())
	if field.Embedded() {
		text += " embedded"
	}
	if tag, ok := reflect.StructTag(structure.Tag(i)).Lookup("json"); ok {
		text += fmt.Sprintf(" json:%q", tag)
	}
	return text
}

func signatureText(signature *types.Signature) string {
	params, results := tupleText(signature.Params()), tupleText(signature.Results())
	if signature.Variadic() {
		last := &params[len(params)-1]
		*last = "..." + strings.TrimPrefix(*last, "[]")
	}
	text := typeParamsText(signature.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	}
	return text + " (" + strings.Join(results, ", ") + ")"
}

func tupleText(tuple *types.Tuple) (parts []string) {
	for variable := range tuple.Variables() {
		parts = append(parts, typeText(variable.Type()))
	}
	return parts
}

func typeParamsText(params *types.TypeParamList) string {
	if params.Len() == 0 {
		return ""
	}
	var parts []string
	for param := range params.TypeParams() {
		parts = append(parts, param.Obj().Name()+" "+typeText(param.Constraint()))
	}
	return "[" + strings.Join(parts, ", ") + "]"
}
