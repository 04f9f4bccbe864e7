// Dist builds the release archives, their bills of materials, the manifests for krew and Homebrew, and the checksums
// of all those. `make dist` runs it from the checkout's root.
//
// It trusts the checkout and the Go toolchain. The same source, arguments and version of Go
// give the same bytes, whatever the folder, the umask or the clock.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"
)

// release is what all archives of one run share.
type release struct {
	version, commit string
	time            time.Time
}

func main() {
	var r release
	flag.StringVar(&r.version, "version", "", "the version to build in")
	flag.StringVar(&r.commit, "commit", "", "the commit to build in")
	seconds := flag.Int64("time", 0, "the files' time, in seconds since 1970")
	out := flag.String("out", "dist", "the folder to write to")
	licenses := flag.String("licenses", "", "write only the third parties' licences for Linux, to this file")
	flag.Parse()
	if *licenses != "" {
		text, err := thirdPartyLicenses(context.Background(), platform{"linux", cmp.Or(flag.Arg(0), runtime.GOARCH)})
		if err == nil {
			err = publish(*licenses, text)
		}
		exit(err)
	}
	// A zip file knows no time before 1980.
	r.time = time.Unix(max(*seconds, time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC).Unix()), 0).UTC()
	exit(r.write(context.Background(), *out, flag.Args()))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (r release) write(ctx context.Context, out string, names []string) error {
	// They become file names and linker flags.
	if !regexp.MustCompile(`^[\w.+-]+$`).MatchString(r.version) || !regexp.MustCompile(`^\w*$`).MatchString(r.commit) {
		return fmt.Errorf("the version %q or the commit %q is not valid; "+
			"outside a git checkout, set VERSION, such as to v1.2.3", r.version, r.commit)
	}
	platforms, err := parsePlatforms(names)
	if err != nil {
		return err
	}
	// A run that fails must not leave an earlier one's sums to vouch for it.
	sumsFile := filepath.Join(out, "SHA256SUMS")
	if err := errors.Join(os.MkdirAll(out, 0o750), os.RemoveAll(sumsFile)); err != nil {
		return err
	}
	var sums []byte
	add := func(name string, content []byte) error {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
		return publish(filepath.Join(out, name), content)
	}
	var downloads []download
	for _, p := range platforms {
		built, err := r.build(ctx, p)
		if err != nil {
			return fmt.Errorf("%s/%s: %w", p.os, p.arch, err)
		}
		if err := errors.Join(add(built.name, built.archive), add(r.folder(p)+".cdx.json", built.billOfMaterials)); err != nil {
			return err
		}
		downloads = append(downloads, r.downloadOf(p, built))
	}
	manifests, err := r.manifests(downloads)
	if err != nil {
		return err
	}
	for _, manifest := range manifests {
		if err := add(manifest.name, manifest.content); err != nil {
			return err
		}
	}
	return publish(sumsFile, sums)
}

func publish(path string, content []byte) error {
	if err := os.WriteFile(path, content, 0o644); err != nil { //nolint:gosec // It is public.
		return err
	}
	_, err := fmt.Println(path)
	return err
}

// built is what a release has for one platform.
type built struct {
	// name is the archive's, and program that of the binary in it.
	name, program            string
	archive, billOfMaterials []byte
}

// folder is what a platform's archive unpacks to.
func (r release) folder(p platform) string {
	return fmt.Sprintf("gatehouse-%s-%s-%s", r.version, p.os, p.arch)
}

func (r release) build(ctx context.Context, p platform) (built, error) {
	binary, err := p.compile(ctx, r)
	if err != nil {
		return built{}, err
	}
	bill, err := r.billOfMaterials(binary)
	if err != nil {
		return built{}, err
	}
	licenses, err := thirdPartyLicenses(ctx, p)
	if err != nil {
		return built{}, err
	}
	program, copied, extension, pack := "gatehouse", []string{"LICENSE", "README.md"}, ".tar.gz", packTar
	switch p.os {
	case "linux":
		copied = append(copied, "deploy/systemd/gatehouse.service")
	case "windows":
		program, extension, pack = "gatehouse.exe", ".zip", packZip
	}
	files := []file{{program, 0o755, binary}, {"THIRD_PARTY_LICENSES", 0o644, licenses}}
	for _, path := range copied {
		content, err := os.ReadFile(path)
		if err != nil {
			return built{}, err
		}
		files = append(files, file{filepath.Base(path), 0o644, content})
	}
	archive, err := pack(r.folder(p), files, r.time)
	return built{name: r.folder(p) + extension, program: program, archive: archive, billOfMaterials: bill}, err
}
