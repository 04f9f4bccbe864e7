package server

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

// Pages move and headings change, and a link that leads nowhere fails in silence.
func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	root := os.DirFS("..")
	var pages []string
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "deploy/examples/*/*.md"} {
		found, _ := fs.Glob(root, pattern)
		pages = append(pages, found...)
	}
	linked, code := map[string]bool{}, regexp.MustCompile("(?s)```.*?```")
	read := func(name string) string {
		text, _ := fs.ReadFile(root, name)
		return code.ReplaceAllString(string(text), "")
	}
	for _, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):]*)\)`).FindAllStringSubmatch(read(page), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			linked[target] = linked[target] || page == "docs/README.md"
			if _, err := fs.Stat(root, target); err != nil || anchor != "" && !anchorsIn(read(target))[anchor] {
				t.Errorf("%s: the link %s leads nowhere", page, link[1])
			}
		}
	}
	for _, page := range pages {
		if strings.HasPrefix(page, "docs/") && page != "docs/README.md" && !linked[page] {
			t.Errorf("docs/README.md does not list %s", page)
		}
	}
	if !linked["docs/tutorial.md"] {
		t.Error("the manual was not found")
	}
}

// anchorsIn returns those that GitHub makes of a page's headings.
func anchorsIn(page string) map[string]bool {
	anchors := map[string]bool{}
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		anchors[strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")] = true
	}
	return anchors
}
