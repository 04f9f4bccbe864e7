package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// thirdPartyLicenses gathers the licences and notices of all that is linked in, which most of
// them demand of whoever passes on a binary.
func thirdPartyLicenses(ctx context.Context, p platform) (text []byte, _ error) {
	listed, err := p.runGo(ctx, "list", "-buildvcs=false", "-deps", "-f",
		"{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\n{{end}}{{end}}", mainPackage)
	if err != nil {
		return nil, err
	}
	root, err := p.runGo(ctx, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	legal := regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-_]\w+|\.(md|txt))?$`)
	for _, line := range slices.Compact(slices.Sorted(strings.Lines("Go\t" + string(root) + string(listed)))) {
		module, dir, _ := strings.Cut(strings.TrimSpace(line), "\t")
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.IsDir() || !legal.MatchString(e.Name()) })
		if len(entries) == 0 {
			return nil, fmt.Errorf("%s has no licence file in %s", module, dir)
		}
		for _, entry := range entries {
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "==== %s: %s ====\n\n%s\n", module, entry.Name(), content)
		}
	}
	return text, nil
}
