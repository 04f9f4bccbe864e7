//go:build release

package release

import (
	"archive/zip"
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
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
	runScript(t, dir, `git clone --quiet --no-tags "$1" . && git tag "$2"`, Lab(t).Root, releaseTag)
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
	l := Lab(t).Replacing(t.TempDir(), name, path)
	t.Cleanup(func() { Check(t, l.Close()) })
	return l
}

// worksAlone follows the README with an installed binary, once its clone is gone.
func worksAlone(t *testing.T, clone, binary string) {
	t.Helper()
	commit := runScript(t, clone, "git rev-parse HEAD")
	Check(t, os.RemoveAll(clone))
	l := labWith(t, "gatehouse", binary)
	built := Decode[map[string]string](t, OK(t, l.With(t.Context(), "", "gatehouse", "version", "-o", "json")))
	Equal(t, built["version"]+" "+built["commit"], releaseTag+" "+commit)
	config := filepath.Join(l.Dir, "gatehouse.yaml")
	OK(t, l.With(t.Context(), SharedCluster(t).AdminKubeconfig, "gatehouse",
		"cluster", "enroll", "-n", Unique("installed"), "--config", config))
	g := &Gateway{Gateway: Must(l.StartGateway(t.Context(), l.Dir, Must(Lab(t).FreeAddr())(t), "--config", config))(t)}
	DoesItsMainJob(t, l, g.Admin())
	Check(t, g.StopCleanly())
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
	again := runScript(t, freshClone(t),
		`chmod -R go= . && touch LICENSE && umask 077 && TZ=Asia/Tokyo make dist PLATFORMS="$1" >&2 && cat dist/SHA256SUMS`, hostPlatform)
	Equal(t, again+"\n", ReadFile(t, filepath.Join(clone, "dist/SHA256SUMS")))
	worksAlone(t, clone, filepath.Join(folder, "gatehouse"))
}

func TestReleaseHasAnArchiveForEachPlatform(t *testing.T) {
	clone := freshClone(t)
	dist := filepath.Join(clone, "dist")
	published := publishToStandIns(t, clone)
	verified := runScript(t, dist, `sha256sum --strict --check SHA256SUMS && for archive in *.tar.gz; do tar -xzf "$archive"; done`)
	zipped := Must(zip.OpenReader(filepath.Join(dist, archiveFolder("windows/amd64")+".zip")))(t)
	defer zipped.Close()
	Check(t, os.CopyFS(dist, zipped))

	for platform, files := range map[string]string{
		"linux/amd64": "gatehouse gatehouse.service", "linux/arm64": "gatehouse gatehouse.service",
		"darwin/amd64": "gatehouse", "darwin/arm64": "gatehouse", "windows/amd64": "gatehouse.exe",
	} {
		folder := filepath.Join(dist, archiveFolder(platform))
		Contains(t, verified, archiveFolder(platform))
		Equal(t, strings.Join(Must(fs.Glob(os.DirFS(folder), "*"))(t), " "), "LICENSE README.md THIRD_PARTY_LICENSES "+files)
		info := Must(buildinfo.ReadFile(filepath.Join(folder, strings.Fields(files)[0])))(t)
		system, arch, _ := strings.Cut(platform, "/")
		for key, value := range map[string]string{"GOOS": system, "GOARCH": arch, "CGO_ENABLED": "0"} {
			if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
				t.Errorf("%s was not built with %s=%s", platform, key, value)
			}
		}
		licenses := ReadFile(t, filepath.Join(folder, "THIRD_PARTY_LICENSES"))
		for _, module := range info.Deps {
			if !strings.Contains(licenses, "==== "+module.Path+" "+module.Version+": ") {
				t.Errorf("%s lacks the licence of %s", platform, module.Path)
			}
		}
		checkBillOfMaterials(t, folder, strings.Fields(files)[0], info)
	}
	checkManifests(t, dist)
	checkCharts(t, dist)
	for _, name := range strings.Fields(runScript(t, dist, "cut -c 67- SHA256SUMS; echo SHA256SUMS")) {
		Contains(t, published, " dist/"+name)
	}
	t.Run("arm64 under qemu", func(t *testing.T) {
		script := WriteFile(t, "gatehouse", fmt.Appendf(nil, "#!/bin/sh\nexec '%s' '%s' \"$@\"\n",
			Program(t, programs.QEMU), filepath.Join(dist, archiveFolder("linux/arm64"), "gatehouse")))
		Check(t, os.Chmod(script, 0o700))
		worksAlone(t, freshClone(t), script)
	})
}

func TestReleaseUnitIsValidAndHardened(t *testing.T) {
	shipped := ReadFile(t, filepath.Join(freshClone(t), "deploy/systemd/gatehouse.service"))
	// systemd wants the program to exist.
	shipped = strings.ReplaceAll(shipped, "/usr/local/bin/gatehouse", Program(t, "gatehouse"))
	l := labWith(t, "systemd-analyze", Must(exec.LookPath("systemd-analyze"))(t))
	analyze := func(unit string, args ...string) lab.Result {
		return l.Run(t.Context(), lab.Command{Name: "systemd-analyze", Args: append(args, WriteFile(t, "gatehouse.service", []byte(unit)))})
	}
	// Of a misspelt key it only warns.
	Equal(t, analyze(shipped, "verify"), lab.Result{})
	Contains(t, analyze(strings.Replace(shipped, "ProtectHome", "ProtectHouse", 1), "verify").Stderr, "ProtectHouse")
	rate := []string{"security", "--offline=true", "--threshold=15"}
	OK(t, analyze(shipped, rate...))
	Fails(t, analyze(strings.Replace(shipped, "CapabilityBoundingSet=\n", "", 1), rate...))
}
