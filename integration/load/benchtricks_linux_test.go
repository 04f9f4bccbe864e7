package load

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// trick is code that exists only to save CPU. It is turned off by the environment, or else by replacing one piece of
// one file, so that the product needs no switch.
type trick struct {
	name, env     string
	file, on, off string
}

var (
	plainConnections = trick{
		name: "plain connections", file: "server/internal/destination/cluster/upstream.go", on: "if u.dial == nil {", off: "if false {",
	}
	rawSockets = trick{
		name: "raw system calls", file: "server/internal/call/rawsocket/conn_linux.go", on: "if !isTCP {", off: "if true || !isTCP {",
	}
	writeGathering = trick{
		name: "write gathering", file: "server/internal/call/coalesce/coalesce.go", on: "c.begun.Store(true)", off: "c.begun.Store(false)",
	}
	plainEncoder = trick{
		name: "the second audit encoder", file: "server/internal/observe/audit/event.go", on: "encodePlain(e)", off: "[]byte(nil)",
	}
	grownStack = trick{name: "growStack", file: "server/chain.go", on: "growStack(false)", off: ""}
	heapRoom   = trick{name: "the heap's room", env: "GOGC=100"}
)

func (k trick) sourceWithout(t testing.TB) (path, source string) {
	path = filepath.Join(Lab(t).Root, k.file)
	source = ReadFile(t, path)
	if count := strings.Count(source, k.on); count != 1 {
		t.Fatalf("%s has %q %d times, want once", k.file, k.on, count)
	}
	return path, strings.Replace(source, k.on, k.off, 1)
}

func (k trick) buildWithout(b *testing.B) build {
	without := onAllCores()
	without.env += " " + k.env
	if k.file == "" {
		return without
	}
	path, source := k.sourceWithout(b)
	overlay := Must(json.Marshal(map[string]map[string]string{"Replace": {path: WriteFile(b, "source.go", []byte(source))}}))(b)
	name := "gatehouse-without-" + strings.TrimSuffix(filepath.Base(k.file), ".go")
	Check(b, Lab(b).Build(b.Context(), name, "-overlay", WriteFile(b, "overlay.json", overlay), "./cmd/gatehouse"))
	without.binary = Program(b, name)
	return without
}

func TestTheBenchmarkCanTurnEachTrickOff(t *testing.T) {
	for _, k := range []trick{plainConnections, rawSockets, writeGathering, grownStack, plainEncoder} {
		k.sourceWithout(t)
	}
}

// BenchmarkTricks shows how much more CPU a request takes without each trick. One that reaches 1.05 nowhere is to be deleted.
func BenchmarkTricks(b *testing.B) {
	beforeBoth(b, func(b *testing.B, u *upstream) {
		for b.Loop() {
			u.compareWithout(b, "", u.small, plainConnections, rawSockets, writeGathering, grownStack)
			u.compareWithout(b, withAuditLog, u.small, heapRoom, plainEncoder)
			if u.mock != nil {
				u.compareWithout(b, "", largePath, writeGathering, plainConnections)
			} else {
				u.compareWithout(b, "", u.listOfTen(b), plainConnections)
			}
		}
	})
}

func (u *upstream) listOfTen(b *testing.B) string {
	for range 9 {
		Seed(b, ConfigMaps(u.group), "{metadata: {generateName: c}, data: {text: "+strings.Repeat("x", 600)+"}}")
	}
	return ConfigMaps(u.group)
}

func (u *upstream) compareWithout(b *testing.B, config, path string, tricks ...trick) {
	fmt.Println(" ", path, config)
	builds, names := []build{onAllCores()}, []string{"with all"}
	for _, k := range tricks {
		builds, names = append(builds, k.buildWithout(b)), append(names, "without "+k.name)
	}
	var subjects []subject
	for i, of := range builds {
		g, all := u.gatewayOf(b, of, "", config)
		defer func() { Check(b, g.Stop()) }()
		all[0].name = names[i]
		subjects = append(subjects, all[0])
	}
	compareCPU(b, subjects, func(string) float64 { return 0 }, getting(b, subjects, path, 900))
}

// BenchmarkCores has the gateway as it runs without GOMAXPROCS, and shows what one core would gain the baseline.
func BenchmarkCores(b *testing.B) {
	u := realUpstream(b)
	_, fixed := u.gatewayOf(b, onAllCores(), "on all cores, ", "")
	_, choosing := u.gateway(b, "choosing its cores, ", "")
	subjects := []subject{u.baseline(b), u.baseline(b, "GOMAXPROCS=1"), fixed[0], choosing[0]}
	subjects[1].name += " on one core"
	for b.Loop() {
		compareCPU(b, subjects, func(string) float64 { return 0 }, getting(b, subjects, u.small, 900))
	}
}
