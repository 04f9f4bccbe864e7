//go:build release

package integration

import (
	"archive/zip"
	"debug/buildinfo"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// These tests take what is committed, as a user would get it.

// runScript runs shell commands in the user's own environment, whose Go caches they need.
func runScript(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-euc", script, "sh"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

const releaseTag = "v0.987.6"

// freshClone has only the tag releaseTag.
func freshClone(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	runScript(t, dir, `git clone --quiet --no-tags "$1" . && git tag "$2"`, theLab.Root, releaseTag)
	return dir
}

func archiveFolder(platform string) string {
	return "gatehouse-" + releaseTag + "-" + strings.ReplaceAll(platform, "/", "-")
}

const hostPlatform = runtime.GOOS + "/" + runtime.GOARCH

// unpackedHere makes this platform's archive in a clone, and returns the folder that it unpacks to.
func unpackedHere(t *testing.T, clone string) string {
	t.Helper()
	dir := t.TempDir()
	runScript(t, clone, `make dist PLATFORMS="$1" && tar -xzf dist/*.tar.gz -C "$2"`, hostPlatform, dir)
	return filepath.Join(dir, archiveFolder(hostPlatform))
}

// labWith returns a lab in which one program is another file.
func labWith(t *testing.T, name, path string) *lab.Lab {
	t.Helper()
	l := &lab.Lab{Dir: t.TempDir(), Programs: maps.Clone(theLab.Programs)}
	l.Programs[name] = path
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

// worksAlone follows the README with an installed binary, once its clone is gone.
func worksAlone(t *testing.T, clone, binary string) {
	t.Helper()
	commit := runScript(t, clone, "git rev-parse HEAD")
	check(t, os.RemoveAll(clone))
	l := labWith(t, "gatehouse", binary)
	built := decode[map[string]string](t, ok(t, l.With(t.Context(), "", "gatehouse", "version", "-o", "json")))
	equal(t, built["version"]+" "+built["commit"], releaseTag+" "+commit)
	config := filepath.Join(l.Dir, "gatehouse.yaml")
	ok(t, l.With(t.Context(), theCluster.AdminKubeconfig, "gatehouse", "cluster", "enroll", "-n", unique("installed"), "--config", config))
	g := &gateway{Gateway: must(l.StartGateway(t.Context(), l.Dir, must(theLab.FreeAddr())(t), "--config", config))(t)}
	doesItsMainJob(t, l, g.admin())
	check(t, g.stop())
}

func TestReleaseByGoInstallWorks(t *testing.T) {
	clone, bin := freshClone(t), t.TempDir()
	// Go's default flags, under which it records the version.
	runScript(t, clone, `GOBIN="$1" GOFLAGS=-buildvcs=auto go install ./cmd/gatehouse`, bin)
	worksAlone(t, clone, filepath.Join(bin, "gatehouse"))
}

func TestReleaseArchiveIsReproducibleAndWorks(t *testing.T) {
	clone := freshClone(t)
	folder := unpackedHere(t, clone)
	again := runScript(t, freshClone(t), `chmod -R go= . && touch LICENSE && umask 077 && TZ=Asia/Tokyo make dist PLATFORMS="$1" >&2 && cat dist/SHA256SUMS`, hostPlatform)
	equal(t, again+"\n", readFile(t, filepath.Join(clone, "dist/SHA256SUMS")))
	worksAlone(t, clone, filepath.Join(folder, "gatehouse"))
}

func TestReleaseHasAnArchiveForEachPlatform(t *testing.T) {
	dist := filepath.Join(freshClone(t), "dist")
	runScript(t, filepath.Dir(dist), "make dist")
	verified := runScript(t, dist, `sha256sum --strict --check SHA256SUMS && for archive in *.tar.gz; do tar -xzf "$archive"; done`)
	zipped := must(zip.OpenReader(filepath.Join(dist, archiveFolder("windows/amd64")+".zip")))(t)
	defer zipped.Close()
	check(t, os.CopyFS(dist, zipped))

	for platform, files := range map[string]string{
		"linux/amd64": "gatehouse gatehouse.service", "linux/arm64": "gatehouse gatehouse.service",
		"darwin/amd64": "gatehouse", "darwin/arm64": "gatehouse", "windows/amd64": "gatehouse.exe",
	} {
		folder := filepath.Join(dist, archiveFolder(platform))
		contains(t, verified, archiveFolder(platform))
		equal(t, strings.Join(must(fs.Glob(os.DirFS(folder), "*"))(t), " "), "LICENSE README.md THIRD_PARTY_LICENSES "+files)
		info := must(buildinfo.ReadFile(filepath.Join(folder, strings.Fields(files)[0])))(t)
		system, arch, _ := strings.Cut(platform, "/")
		for key, value := range map[string]string{"GOOS": system, "GOARCH": arch, "CGO_ENABLED": "0"} {
			if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
				t.Errorf("%s was not built with %s=%s", platform, key, value)
			}
		}
		licenses := readFile(t, filepath.Join(folder, "THIRD_PARTY_LICENSES"))
		for _, module := range info.Deps {
			if !strings.Contains(licenses, "==== "+module.Path+" "+module.Version+": ") {
				t.Errorf("%s lacks the licence of %s", platform, module.Path)
			}
		}
	}
}

func TestReleaseUnitIsValidAndHardened(t *testing.T) {
	shipped := readFile(t, filepath.Join(freshClone(t), "deploy/systemd/gatehouse.service"))
	// systemd wants the program to exist.
	shipped = strings.ReplaceAll(shipped, "/usr/local/bin/gatehouse", theLab.Programs["gatehouse"])
	l := labWith(t, "systemd-analyze", must(exec.LookPath("systemd-analyze"))(t))
	analyze := func(unit string, args ...string) lab.Result {
		return l.Run(t.Context(), lab.Command{Name: "systemd-analyze", Args: append(args, writeFile(t, "gatehouse.service", []byte(unit)))})
	}
	// Of a misspelt key it only warns.
	equal(t, analyze(shipped, "verify"), lab.Result{})
	contains(t, analyze(strings.Replace(shipped, "ProtectHome", "ProtectHouse", 1), "verify").Stderr, "ProtectHouse")
	rate := []string{"security", "--offline=true", "--threshold=15"}
	ok(t, analyze(shipped, rate...))
	fails(t, analyze(strings.Replace(shipped, "CapabilityBoundingSet=\n", "", 1), rate...))
}
