//go:build release

package release

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// publishToStandIns runs `make publish` with programs that only note what they were asked to upload, and returns those notes.
func publishToStandIns(t *testing.T, clone string) string {
	t.Helper()
	bin := t.TempDir()
	note := `echo "${0##*/} $*" >> "${0%/*}/calls"`
	for name, script := range map[string]string{
		"docker": note, "gh": note, "helm": fmt.Sprintf(`[ "$1" = push ] || exec '%s' "$@"; %s`, Program(t, "helm"), note),
	} {
		Check(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	}
	calls := runScript(t, clone, `PATH="$1:$PATH" make publish REGISTRY=registry.example.com >&2 && cat "$1/calls"`, bin)
	Contains(t, calls, "docker buildx build --platform linux/amd64,linux/arm64 --push", "--tag registry.example.com/gatehouse:"+releaseTag,
		"helm push dist/gatehouse-0.987.6.tgz oci://registry.example.com/charts", "helm push dist/gatehouse-connector-0.987.6.tgz",
		"gh release create "+releaseTag)
	Lacks(t, calls, "--prerelease")
	return calls
}

func TestReleaseNeedsACleanCheckoutOfATag(t *testing.T) {
	for _, change := range []string{"echo >> LICENSE", "git tag -d " + releaseTag, "git tag -d " + releaseTag + " && git tag v1.2"} {
		Contains(t, runScript(t, freshClone(t), "make check-tag && "+change+" && ! make release 2>&1 && ! test -e dist"),
			"needs a clean checkout")
	}
}

func TestReleaseOfAPromotedCandidateTakesTheTagThatIsNamed(t *testing.T) {
	const tagCandidate = `git -c user.name=test -c user.email=test@example.com tag -a -m candidate "$1-rc.1"`
	plan := runScript(t, freshClone(t), tagCandidate+` && make check-tag VERSION="$1" && make -n publish VERSION="$1"`, releaseTag)
	Contains(t, plan, "gh release create '"+releaseTag+"'")
	Lacks(t, plan, "-rc.1")
	Contains(t, runScript(t, freshClone(t), `echo >> LICENSE && ! make check-tag VERSION="$1" 2>&1`, releaseTag), "needs a clean checkout")
}

func hashOf(t *testing.T, file string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(ReadFile(t, file))))
}

func checkBillOfMaterials(t *testing.T, folder, program string, info *buildinfo.BuildInfo) {
	t.Helper()
	text := ReadFile(t, folder+".cdx.json")
	Equal(t, len(Decode[struct{ Components []any }](t, text).Components), len(info.Deps)+1)
	Contains(t, text, `"bomFormat": "CycloneDX"`, hashOf(t, filepath.Join(folder, program)), `"pkg:golang/stdlib@1.`,
		`"pkg:golang/k8s.io/apiserver@v0.`, "/gatehouse@"+releaseTag)
}

// checkManifests follows each manifest to its archives, as its package manager would.
func checkManifests(t *testing.T, dist string) {
	t.Helper()
	archiveAt := func(url string) string {
		Contains(t, url, "/releases/download/"+releaseTag+"/")
		return filepath.Join(dist, path.Base(url))
	}
	platforms := Decode[struct {
		Spec struct {
			Platforms []struct {
				Selector         struct{ MatchLabels struct{ OS, Arch string } }
				URI, SHA256, Bin string
				Files            []struct{ From string }
			}
		}
	}](t, string(Must(yaml.YAMLToJSON([]byte(ReadFile(t, filepath.Join(dist, "gatehouse.yaml")))))(t))).Spec.Platforms
	Equal(t, len(platforms), 5)
	for _, p := range platforms {
		Equal(t, hashOf(t, archiveAt(p.URI)), p.SHA256)
		Equal(t, p.Files[0].From, archiveFolder(p.Selector.MatchLabels.OS+"/"+p.Selector.MatchLabels.Arch)+"/"+p.Bin)
		for _, file := range p.Files {
			Must(os.Stat(filepath.Join(dist, file.From)))(t)
		}
	}
	var system string
	var seen []string
	formula := ReadFile(t, filepath.Join(dist, "gatehouse.rb"))
	blocks := regexp.MustCompile(`on_(macos|linux) do|on_(\w+) do\s+url "(.*)"\s+sha256 "(.*)"`)
	for _, m := range blocks.FindAllStringSubmatch(formula, -1) {
		if m[1] != "" {
			system = m[1]
			continue
		}
		Equal(t, hashOf(t, archiveAt(m[3])), m[4])
		seen = append(seen, system+" "+m[2]+" "+strings.TrimPrefix(path.Base(m[3]), "gatehouse-"+releaseTag+"-"))
	}
	Equal(t, seen, []string{
		"macos intel darwin-amd64.tar.gz", "macos arm darwin-arm64.tar.gz",
		"linux intel linux-amd64.tar.gz", "linux arm linux-arm64.tar.gz",
	})
}

// checkCharts renders each with no value for its image.
func checkCharts(t *testing.T, dist string) {
	t.Helper()
	for chart, values := range map[string]string{
		"gatehouse":           "clusters[0].name=default,clusters[0].inCluster=true",
		"gatehouse-connector": "gateway.url=https://gateway.example.com,joinToken.value=x",
	} {
		rendered := Lab(t).With(t.Context(), "", "helm", "template", filepath.Join(dist, chart+"-0.987.6.tgz"), "--set", values)
		Contains(t, OK(t, rendered), `image: "registry.example.com/gatehouse:`+releaseTag+`"`)
	}
}
