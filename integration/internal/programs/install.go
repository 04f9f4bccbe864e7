package programs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

func (f *Finder) install(ctx context.Context, name string, p program) (string, error) {
	_, _ = fmt.Fprintf(f.Progress, "Getting %s into %s\n", name, f.Cache)
	condaErr := f.fromConda(ctx, p)
	if condaErr == nil && p.willDo(ctx, f.condaPath(name, p)) {
		return f.condaPath(name, p), nil
	}
	var err error
	switch {
	case p.module != "":
		err = f.run(ctx, []string{"GOBIN=" + filepath.Dir(f.binPath(name))}, "go", "install", p.module)
	case p.inTree != "":
		err = f.run(ctx, nil, "sh", append([]string{
			"-c", unpackWhole, "sh", filepath.Join(f.Cache, name), f.binPath(name), p.inTree,
		}, p.debian...)...)
	case p.debian != nil:
		err = f.fromDebian(ctx, name, p)
	default:
		err = f.fromRelease(ctx, name, p)
	}
	if err != nil {
		return "", fmt.Errorf("cannot get %s; %s: %w", name, p.cure(), errors.Join(condaErr, err))
	}
	return f.binPath(name), nil
}

func (p program) cure() string {
	cure := "put it on PATH"
	if p.least != "" && p.oldVersionOf == "" {
		cure = "put version " + p.least + " or later on PATH"
	}
	if p.conda != "" {
		cure += ", or install micromamba"
	}
	return cure
}

func (f *Finder) fromConda(ctx context.Context, p program) error {
	if p.conda == "" {
		return errors.New("conda-forge does not have it")
	}
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return err
	}
	prefix, verb := f.condaPrefix(p), "install"
	if _, err := os.Stat(filepath.Join(prefix, "conda-meta")); err != nil {
		verb = "create"
	}
	return f.run(ctx, nil, micromamba, verb, "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", p.conda)
}

// unpack takes a folder and packages. It fetches lists of its own, since the system's may be
// missing or stale, and only root can renew those.
const unpack = ownLists + `for package; do apt download "$package" && exec dpkg-deb --extract ./*.deb .; done`

const ownLists = `mkdir -p "$1/lists/partial" "$1/archives/partial" && cd "$1" && shift || exit
apt() { apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Debug::NoLocking=true "$@"; }
apt update
`

// unpackWhole takes a folder, a path, a program's place in its package, and packages. It unpacks what an
// installation would add to this system, and writes a script at the path that runs the program from
// there, with those libraries and fonts.
const unpackWhole = ownLists + `script=$1 program=$2 && shift 2
apt install --yes --reinstall --download-only --no-install-recommends "$@" || exit
for file in archives/*.deb; do dpkg-deb --extract "$file" . && rm "$file" || exit; done
for found in $program; do program=$found; done
cat > fonts.conf <<'END'
<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir>
  <alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias>
  <match><edit name="family" mode="append_last"><string>Liberation Sans</string></edit></match>
</fontconfig>
END
cat > "$script" <<END
#!/bin/sh
root=\$(cd "\$(dirname "\$0")/../${PWD##*/}" && pwd)
export FONTCONFIG_FILE="\$root/fonts.conf"
libraries=\$(printf %s: "\$root"/lib/*-linux-* "\$root"/usr/lib/*-linux-*/pulseaudio "\$root"/usr/lib/*-linux-*)
export LD_LIBRARY_PATH="\$libraries\$root/usr/lib"
export PYTHONPATH="\$root/usr/lib/python3/dist-packages"
# An interpreter that this system has is not unpacked again.
[ -x "\$root/$program" ] || root=
exec "\$root/$program" "\$@"
END
chmod +x "$script"`

// fromDebian unpacks a package without installing it, so it needs no root and starts no service.
func (f *Finder) fromDebian(ctx context.Context, name string, p program) error {
	dir, err := os.MkdirTemp(f.Cache, "debian-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := f.run(ctx, nil, "sh", append([]string{"-c", unpack, "sh", dir}, p.debian...)...); err != nil {
		return err
	}
	return os.Rename(filepath.Join(dir, "usr", "bin", name), f.binPath(name))
}

// fromNPM returns a package's folder. It runs none of the package's scripts.
func (f *Finder) fromNPM(ctx context.Context, name, release string) (string, error) {
	node, err := f.Find(ctx, "node")
	if err != nil {
		return "", err
	}
	unlock, err := f.lock("install")
	if err != nil {
		return "", err
	}
	defer unlock()
	prefix := filepath.Join(f.Cache, name+"-"+release)
	folder := filepath.Join(prefix, "node_modules", name)
	// npm writes this last.
	if _, err := os.Stat(filepath.Join(prefix, "package-lock.json")); err == nil {
		return folder, nil
	}
	_, _ = fmt.Fprintf(f.Progress, "Getting %s into %s\n", name, f.Cache)
	path := "PATH=" + filepath.Dir(node) + string(os.PathListSeparator) + os.Getenv("PATH")
	return folder, f.run(ctx, nil, "env", path, "npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund",
		name+"@"+release)
}

func (f *Finder) fromRelease(ctx context.Context, name string, p program) error {
	release, file := kubernetesVersion, name
	if p.oldVersionOf != "" {
		release, file = p.least, p.oldVersionOf
	}
	url := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", f.Releases, release, runtime.GOOS, runtime.GOARCH, file)
	published, err := download(ctx, url+".sha256")
	if err != nil {
		return err
	}
	binary, err := download(ctx, url)
	if err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(string(published)), " ")
	if got := fmt.Sprintf("%x", sha256.Sum256(binary)); got != want {
		return fmt.Errorf("%s has the checksum %s, and not the published %q", url, got, want)
	}
	return atomicfile.Write(f.binPath(name), binary, 0o755)
}

func download(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
