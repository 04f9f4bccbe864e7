//go:build release

package release

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// builderImage takes buildah's command. It wraps the installed Go, and what else the Dockerfile's
// first stage runs, so that no registry is needed.
const builderImage = `
builder=$($1 from scratch)
root=$($1 mount "$builder")
mkdir -p "$root/bin" "$root/tmp" "$root/etc/ssl/certs"
cp -RL "$(go env GOROOT)" "$root/go"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
for tool in /bin/sh /bin/mkdir /bin/cp /bin/chmod; do
	cp -L --parents "$tool" $(ldd "$tool" | grep -o '/[^ ]*') "$root"
done
$1 config --env PATH=/go/bin:/bin --env GOCACHE=/cache --env GOMODCACHE=/modules --env GOPROXY=off "$builder"
$1 commit --quiet --rm "$builder" builder
`

const buildImage = `
go mod download
make image IMAGE=gatehouse IMAGE_BUILD="$1 bud --pull-never --isolation chroot --build-arg BUILDER_IMAGE=builder \
	--volume $(go env GOCACHE):/cache --volume $(go env GOMODCACHE):/modules"
`

func TestReleaseImageWorksAloneAndInTheChartsPod(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Fatal("buildah must mount, and change to the image's user; run this as root, or under `buildah unshare`")
	}
	clone, store := freshClone(t), Must(Lab(t).NewDir("images"))(t)
	l := labWith(t, "buildah", Must(exec.LookPath("buildah"))(t))
	own := []string{"--root", store + "/root", "--runroot", store + "/run", "--storage-driver", "vfs"}
	buildah := func(args ...string) string {
		return strings.TrimSpace(OK(t, l.Run(t.Context(), lab.Command{Name: "buildah", Args: slices.Concat(own, args)})))
	}
	runScript(t, clone, builderImage+buildImage, "buildah "+strings.Join(own, " "))

	type imageConfig struct {
		User       string
		Entrypoint []string
	}
	config := Decode[struct{ OCIv1 struct{ Config imageConfig } }](t, buildah("inspect", "--type", "image", "gatehouse")).OCIv1.Config
	Equal(t, config, imageConfig{"65532:65532", []string{"gatehouse"}})
	container := buildah("from", "--pull-never", "gatehouse")
	root := buildah("mount", container)
	Equal(t, runScript(t, root, `find . -mindepth 1 \( -type f -o -empty \) -printf '%P %U %m\n' | LC_ALL=C sort`), strings.Join([]string{
		"data 65532 700", "etc/group 0 644", "etc/passwd 0 644", "etc/ssl/certs/ca-certificates.crt 0 644", "tmp 0 1777",
		"usr/local/bin/gatehouse 0 755", "usr/share/doc/gatehouse/LICENSE 0 644", "usr/share/doc/gatehouse/THIRD_PARTY_LICENSES 0 644",
	}, "\n"))
	sumOf := func(path string) [sha256.Size]byte { return sha256.Sum256([]byte(ReadFile(t, path))) }
	Equal(t, sumOf(root+"/usr/local/bin/gatehouse"), sumOf(unpackedHere(t, clone)+"/gatehouse"))

	// inside returns buildah's arguments that run the entry point.
	inside := func(flags []string, args ...string) []string {
		return slices.Concat([]string{"run", "--isolation", "chroot"}, flags, []string{container, "--"}, config.Entrypoint, args)
	}
	serve := func(flags []string, args ...string) *lab.Process {
		process := Must(l.Start(l.Dir, "buildah", slices.Concat(own, inside(flags, args...))...))(t)
		// At SIGTERM buildah kills what it runs and unmounts, so its exit code tells nothing.
		t.Cleanup(func() { process.Stop() })
		return process
	}
	admin := func(flags []string, args ...string) Account {
		return Account{Kubeconfig: WriteFile(t, "admin.kubeconfig", []byte(buildah(inside(flags, args...)...)))}
	}
	Contains(t, buildah(inside(nil, "version")...), "gatehouse "+releaseTag+" ")

	buildah("copy", "--chown", config.User, container, Enrolled(t), "/cluster.kubeconfig")
	alone := serve(nil, "serve", "--listen", Must(Lab(t).FreeAddr())(t), "--upstream-kubeconfig", "/cluster.kubeconfig")
	Check(t, alone.Await(t.Context(), func() error { return Containing(alone.Log(), "Gatehouse is ready") }))
	DoesItsMainJob(t, Lab(t), admin(nil, "admin", "kubeconfig"))
	Equal(t, runScript(t, root, "stat -c %u data/pki/ca.key"), "65532")

	// Here the chart's paths are the real ones, and its Secrets are root's and mounted read-only.
	r := NewChartRelease(t)
	notes := r.Install(r.ShareEtcd() + "clusters: [{name: default, inCluster: true}]")
	pod := r.Pod("")
	flags := []string{"--user", fmt.Sprintf("%d:%d", *pod.Security.RunAsUser, *pod.Security.RunAsGroup)}
	for _, mount := range pod.VolumeMounts {
		runScript(t, pod.Volumes[mount.Name], `chgrp -R "$1" . && chmod -R g+r . && chmod g+wxs .`, fmt.Sprint(*pod.Security.FSGroup))
		flags = append(flags, "--volume", pod.Volumes[mount.Name]+":"+mount.MountPath+map[bool]string{true: ":ro"}[mount.ReadOnly])
	}
	for _, variable := range pod.Env {
		flags = append(flags, "--env", variable.Name+"="+variable.Value)
	}
	pod.AwaitProbes(serve(flags, pod.Args...))
	DoesItsMainJob(t, Lab(t), admin(flags, FirstAdminArgs(t, notes)...))
	Must(os.Stat(filepath.Join(pod.Volumes["data"], "serving/serving.crt")))(t)
}
