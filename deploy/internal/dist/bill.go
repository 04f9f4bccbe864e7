package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// bill is the part of CycloneDX 1.5 that a Go binary can fill in.
type bill struct {
	Format      string `json:"bomFormat"`
	SpecVersion string `json:"specVersion"`
	Version     int    `json:"version"`
	Metadata    struct {
		Timestamp time.Time `json:"timestamp"`
		Component component `json:"component"`
	} `json:"metadata"`
	Components []component `json:"components"`
}

type component struct {
	Type       string `json:"type"`
	Name       string `json:"name"`
	Version    string `json:"version"`
	PackageURL string `json:"purl"`
	Hashes     []hash `json:"hashes,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

func goModule(kind, path, version string) component {
	packageURL := "pkg:golang/" + path + "@" + strings.ReplaceAll(version, "+", "%2B")
	return component{Type: kind, Name: path, Version: version, PackageURL: packageURL}
}

// billOfMaterials lists what the binary itself says is linked into it, which is less than go.mod has.
func (r release) billOfMaterials(binary []byte) ([]byte, error) {
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return nil, err
	}
	b := bill{Format: "CycloneDX", SpecVersion: "1.5", Version: 1}
	b.Metadata.Timestamp, b.Metadata.Component = r.time, goModule("application", info.Main.Path, r.version)
	b.Metadata.Component.Hashes = []hash{{"SHA-256", fmt.Sprintf("%x", sha256.Sum256(binary))}}
	b.Components = []component{goModule("library", "stdlib", strings.TrimPrefix(info.GoVersion, "go"))}
	for _, module := range info.Deps {
		linked := cmp.Or(module.Replace, module)
		b.Components = append(b.Components, goModule("library", linked.Path, linked.Version))
	}
	text, err := json.MarshalIndent(b, "", "  ")
	return append(text, '\n'), err
}
