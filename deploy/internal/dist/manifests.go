package main

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"strings"
	"text/template"
)

const homepage = "https://github.com/gatehouse/gatehouse"

//go:embed templates
var templates embed.FS

// download is an archive as a package manager finds it, once the release is published.
type download struct{ OS, Arch, URL, SHA256, Folder, Program string }

func (r release) downloadOf(p platform, b built) download {
	return download{
		OS: p.os, Arch: p.arch, URL: homepage + "/releases/download/" + r.version + "/" + b.name,
		SHA256: fmt.Sprintf("%x", sha256.Sum256(b.archive)), Folder: r.folder(p), Program: b.program,
	}
}

// manifests returns the Homebrew formula and the krew manifest, under the file names that those tools require.
func (r release) manifests(downloads []download) (files []file, _ error) {
	all, err := template.ParseFS(templates, "templates/*")
	if err != nil {
		return nil, err
	}
	values := struct {
		Homepage, Version, BareVersion string
		Downloads                      []download
		BySystem                       map[string][]download
	}{homepage, r.version, strings.TrimPrefix(r.version, "v"), downloads, map[string][]download{}}
	for _, d := range downloads {
		values.BySystem[d.OS] = append(values.BySystem[d.OS], d)
	}
	for _, name := range []string{"gatehouse.rb", "gatehouse.yaml"} {
		var text bytes.Buffer
		if err := all.ExecuteTemplate(&text, name+".tmpl", values); err != nil {
			return nil, err
		}
		files = append(files, file{name: name, content: text.Bytes()})
	}
	return files, nil
}
