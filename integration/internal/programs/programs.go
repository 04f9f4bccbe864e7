// Package programs gets the real programs that the tests and the demo run.
//
// It trusts PATH, conda-forge, apt's and npm's sources, the Go module system and Kubernetes' release
// site, whose downloads must match their published checksums. It writes only below the
// checkout's .lab folder. A program that cannot be had is an error.
package programs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/version"
)

const (
	kubernetesVersion   = "1.34.3"
	oldKubectlVersion   = "1.33.4"
	helmVersion         = "4.2.0"
	prometheusVersion   = "2.34.0"
	lintVersion         = "2.12.2"
	oidcProviderVersion = "9.13.3"
	mcpServerVersion    = "0.0.67"
	typeScriptVersion   = "5.9.3"
	actionlintVersion   = "1.7.12"
)

// program says how to recognize and how to get one program.
type program struct {
	// versionArgs, if set, make a call that must succeed.
	versionArgs []string
	// least, if set, is the oldest version on PATH that will do.
	least string
	// oldVersionOf, if set, is the program of which this is the older release that least names. No other release will
	// do, and it is installed apart.
	oldVersionOf string
	// alsoCalled are its further names on PATH.
	alsoCalled []string
	// conda is empty if conda-forge lacks the program.
	conda string
	// module is a Go package to install where conda-forge fails. debian is packages, of which the first
	// that exists is unpacked instead. With neither, the program comes from Kubernetes' release.
	module string
	debian []string
	// inTree, if set, is its place once all of debian is unpacked, with what that depends on.
	inTree string
}

// ReleaseVariable names the variable that chooses another release of the control plane, such as 1.30.3.
const ReleaseVariable = "GATEHOUSE_KUBERNETES"

// oldRelease is one of Kubernetes' programs, in a conda package, at exactly one release.
func oldRelease(name, conda, release string, versionArgs ...string) program {
	return program{versionArgs: versionArgs, least: release, conda: conda + "=" + release, oldVersionOf: name}
}

func lookUp(name string) (program, bool) {
	server := program{versionArgs: []string{"--version"}, least: "1.34.0", conda: "kubernetes-server=" + kubernetesVersion}
	openSSH := program{conda: "openssh", debian: []string{"openssh-client"}}
	p, ok := map[string]program{
		"kube-apiserver":          server,
		"kube-controller-manager": server,
		"kubectl": {
			versionArgs: []string{"version", "--client"}, least: "1.34.0", conda: "kubernetes-client=" + kubernetesVersion,
		},
		OldKubectl: oldRelease("kubectl", "kubernetes-client", oldKubectlVersion, "version", "--client"),
		"node":     {versionArgs: []string{"--version"}, least: "20.18.0", conda: "nodejs=22"},
		Python: {
			versionArgs: []string{"-c", "import kubernetes"}, debian: []string{"python3-kubernetes", "python3"}, inTree: "usr/bin/python3",
		},
		"helm": {
			versionArgs: []string{"version", "--short"}, least: "3.14.0", conda: "kubernetes-helm=" + helmVersion,
			module: "helm.sh/helm/v4/cmd/helm@v" + helmVersion,
		},
		// Any will do, and conda-forge's does not tell its version.
		"prometheus": {versionArgs: []string{"--version"}, conda: "prometheus=" + prometheusVersion, debian: []string{"prometheus"}},
		// conda-forge's prometheus is the server alone, and older Debians have both in one package.
		"promtool":       {versionArgs: []string{"--version"}, debian: []string{"promtool", "prometheus"}},
		"haproxy":        {versionArgs: []string{"-v"}, debian: []string{"haproxy"}, inTree: "usr/sbin/haproxy"},
		"postgres":       postgres("postgres"),
		"initdb":         postgres("initdb"),
		"ssh-keygen":     openSSH,
		"ssh-agent":      openSSH,
		"ssh-add":        openSSH,
		"kubelet":        server,
		"kube-scheduler": server,
		Browser: {
			versionArgs: []string{"--version"}, least: "120.0", alsoCalled: []string{"google-chrome", "chromium-browser"},
			debian: []string{"chromium", "fonts-liberation", "fonts-dejavu-core"}, inTree: "usr/lib/chromium/chromium",
		},
		"tmux": {versionArgs: []string{"-V"}, least: "3.3", conda: "tmux", debian: []string{"tmux"}, inTree: "usr/bin/tmux"},
		QEMU:   {versionArgs: []string{"--version"}, debian: []string{"qemu-user-static"}},
		"actionlint": {
			versionArgs: []string{"-version"}, least: "1.7.0", conda: "actionlint=" + actionlintVersion,
			module: "github.com/rhysd/actionlint/cmd/actionlint@v" + actionlintVersion,
		},
		"golangci-lint": {
			versionArgs: []string{"version"}, least: lintVersion, conda: "golangci-lint=" + lintVersion,
			module: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v" + lintVersion,
		},
	}[name]
	return p, ok
}

// postgres is one of PostgreSQL's programs, which Debian does not put on PATH.
func postgres(name string) program {
	inTree := "usr/lib/postgresql/*/bin/" + name
	installed, _ := filepath.Glob("/" + inTree) // The pattern is valid.
	return program{
		versionArgs: []string{"--version"}, least: "14.0", alsoCalled: installed, conda: "postgresql", debian: []string{"postgresql"},
		inTree: inTree,
	}
}

// Browser is large, so only the tests that need it ask for it.
const Browser = "chromium"

// QEMU runs an arm64 binary on any Linux.
const QEMU = "qemu-aarch64-static"

// Python is Debian's, with its client for Kubernetes.
const Python = "python3-kubernetes"

// OIDCProvider and MCPServer are npm's packages. The path of each is that of its folder.
const (
	OIDCProvider = "oidc-provider"
	MCPServer    = "kubernetes-mcp-server"
)

// OldKubectl is of the last minor release that drops the server's path for --raw.
const OldKubectl = "kubectl-" + oldKubectlVersion

// ForTests names the other programs that the tests run.
func ForTests() []string {
	return []string{
		"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", OldKubectl, "helm",
		"prometheus", "promtool", "ssh-keygen", "ssh-agent", "ssh-add", "node", OIDCProvider, MCPServer, Python, "postgres", "initdb",
		"tmux",
	}
}

// Finder gets programs.
type Finder struct {
	// Root is the checkout, and Cache the folder for what is installed.
	Root, Cache string
	// Releases is the address of Kubernetes' releases.
	Releases string
	Progress io.Writer
}

// NewFinder returns a finder for the checkout that holds the working folder.
func NewFinder(ctx context.Context) (*Finder, error) {
	module, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil || filepath.Base(strings.TrimSpace(string(module))) != "go.mod" {
		return nil, errors.Join(errors.New("this must be run with Go, inside the checkout"), err)
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	return &Finder{Root: root, Cache: filepath.Join(root, ".lab"), Releases: "https://dl.k8s.io/release", Progress: os.Stderr}, nil
}

// Find returns the path of a program, and installs it first if need be.
func (f *Finder) Find(ctx context.Context, name string) (string, error) {
	if name == "etcd" {
		// Always the version in go.mod: on etcd 3.4, which distributions ship, an
		// API server's watches fail.
		return f.Build(ctx, name, "go.etcd.io/etcd/server/v3")
	}
	npmReleases := map[string]string{OIDCProvider: oidcProviderVersion, MCPServer: mcpServerVersion, "typescript": typeScriptVersion}
	if release := npmReleases[name]; release != "" {
		return f.fromNPM(ctx, name, release)
	}
	p, ok := lookUp(name)
	if release := os.Getenv(ReleaseVariable); release != "" && (name == "kube-apiserver" || name == "kube-controller-manager") {
		name, p = name+"-"+release, oldRelease(name, "kubernetes-server", release, "--version")
	}
	if !ok {
		return "", fmt.Errorf("the lab knows no program called %q", name)
	}
	unlock, err := f.lock("install")
	if err != nil {
		return "", err
	}
	defer unlock()
	var paths []string
	for _, called := range append([]string{name}, p.alsoCalled...) {
		onPath, _ := exec.LookPath(called)
		paths = append(paths, onPath)
	}
	for _, path := range append(paths, f.condaPath(name, p), f.binPath(name)) {
		if p.willDo(ctx, path) {
			return path, nil
		}
	}
	return f.install(ctx, name, p)
}

// lock waits for its turn at a part of the cache, since test packages run side by side.
func (f *Finder) lock(part string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Join(f.Cache, "bin"), 0o750); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(f.Cache, part+".lock"))
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

func (f *Finder) binPath(name string) string { return filepath.Join(f.Cache, "bin", name) }

func (f *Finder) condaPath(name string, p program) string {
	return filepath.Join(f.condaPrefix(p), "bin", cmp.Or(p.oldVersionOf, name))
}

// condaPrefix gives an old release a prefix of its own, since a prefix holds one release of a package.
func (f *Finder) condaPrefix(p program) string {
	if p.oldVersionOf != "" {
		return filepath.Join(f.Cache, "conda-"+strings.ReplaceAll(p.conda, "=", "-"))
	}
	return filepath.Join(f.Cache, "conda")
}

func (p program) willDo(ctx context.Context, path string) bool {
	if _, err := os.Stat(path); err != nil || p.versionArgs == nil {
		return err == nil
	}
	output, err := exec.CommandContext(ctx, path, p.versionArgs...).Output()
	if p.least == "" {
		return err == nil
	}
	found, parseErr := version.ParseGeneric(regexp.MustCompile(`\d+\.\d+(\.\d+)?`).FindString(string(output)))
	if err != nil || parseErr != nil {
		return false
	}
	least := version.MustParseGeneric(p.least)
	return found.EqualTo(least) || p.oldVersionOf == "" && found.AtLeast(least)
}

// Build compiles a Go program into the cache; Go skips the work if nothing changed.
func (f *Finder) Build(ctx context.Context, name string, args ...string) (string, error) {
	unlock, err := f.lock("build-" + name)
	if err != nil {
		return "", err
	}
	defer unlock()
	path := f.binPath(name)
	return path, f.run(ctx, nil, "go", append([]string{"build", "-o", path}, args...)...)
}

func (f *Finder) run(ctx context.Context, env []string, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = f.Root, append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, output)
	}
	return nil
}
