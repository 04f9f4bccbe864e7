//go:build release

package integration

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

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
	clone, store := freshClone(t), must(theLab.NewDir("images"))(t)
	l := labWith(t, "buildah", must(exec.LookPath("buildah"))(t))
	own := []string{"--root", store + "/root", "--runroot", store + "/run", "--storage-driver", "vfs"}
	buildah := func(args ...string) string {
		return strings.TrimSpace(ok(t, l.Run(t.Context(), lab.Command{Name: "buildah", Args: slices.Concat(own, args)})))
	}
	runScript(t, clone, builderImage+buildImage, "buildah "+strings.Join(own, " "))

	type imageConfig struct {
		User       string
		Entrypoint []string
	}
	config := decode[struct{ OCIv1 struct{ Config imageConfig } }](t, buildah("inspect", "--type", "image", "gatehouse")).OCIv1.Config
	equal(t, config, imageConfig{"65532:65532", []string{"gatehouse"}})
	container := buildah("from", "--pull-never", "gatehouse")
	root := buildah("mount", container)
	equal(t, runScript(t, root, `find . -mindepth 1 \( -type f -o -empty \) -printf '%P %U %m\n' | LC_ALL=C sort`), strings.Join([]string{
		"data 65532 700", "etc/group 0 644", "etc/passwd 0 644", "etc/ssl/certs/ca-certificates.crt 0 644", "tmp 0 1777",
		"usr/local/bin/gatehouse 0 755", "usr/share/doc/gatehouse/LICENSE 0 644", "usr/share/doc/gatehouse/THIRD_PARTY_LICENSES 0 644",
	}, "\n"))
	sumOf := func(path string) [sha256.Size]byte { return sha256.Sum256([]byte(readFile(t, path))) }
	equal(t, sumOf(root+"/usr/local/bin/gatehouse"), sumOf(unpackedHere(t, clone)+"/gatehouse"))

	// inside returns buildah's arguments that run the entry point.
	inside := func(flags []string, args ...string) []string {
		return slices.Concat([]string{"run", "--isolation", "chroot"}, flags, []string{container, "--"}, config.Entrypoint, args)
	}
	serve := func(flags []string, args ...string) *lab.Process {
		process := must(l.Start(l.Dir, "buildah", slices.Concat(own, inside(flags, args...))...))(t)
		// At SIGTERM buildah kills what it runs and unmounts, so its exit code tells nothing.
		t.Cleanup(func() { process.Stop() })
		return process
	}
	admin := func(flags []string, args ...string) account {
		return account{kubeconfig: writeFile(t, "admin.kubeconfig", []byte(buildah(inside(flags, args...)...)))}
	}
	contains(t, buildah(inside(nil, "version")...), "gatehouse "+releaseTag+" ")

	buildah("copy", "--chown", config.User, container, enrolled, "/cluster.kubeconfig")
	alone := serve(nil, "serve", "--listen", must(theLab.FreeAddr())(t), "--upstream-kubeconfig", "/cluster.kubeconfig")
	check(t, alone.Await(t.Context(), func() error { return containing(alone.Log(), "Gatehouse is ready") }))
	doesItsMainJob(t, theLab, admin(nil, "admin", "kubeconfig"))
	equal(t, runScript(t, root, "stat -c %u data/pki/ca.key"), "65532")

	// Here the chart's paths are the real ones, and its Secrets are root's and mounted read-only.
	r := newChartRelease(t)
	notes := r.install(r.shareEtcd() + "clusters: [{name: default, inCluster: true}]")
	pod := r.pod("")
	flags := []string{"--user", fmt.Sprintf("%d:%d", *pod.security.RunAsUser, *pod.security.RunAsGroup)}
	for _, mount := range pod.VolumeMounts {
		runScript(t, pod.volumes[mount.Name], `chgrp -R "$1" . && chmod -R g+r . && chmod g+wxs .`, fmt.Sprint(*pod.security.FSGroup))
		flags = append(flags, "--volume", pod.volumes[mount.Name]+":"+mount.MountPath+map[bool]string{true: ":ro"}[mount.ReadOnly])
	}
	for _, variable := range pod.Env {
		flags = append(flags, "--env", variable.Name+"="+variable.Value)
	}
	pod.awaitProbes(serve(flags, pod.Args...))
	doesItsMainJob(t, theLab, admin(flags, firstAdminArgs(t, notes)...))
	must(os.Stat(filepath.Join(pod.volumes["data"], "serving/serving.crt")))(t)
}
