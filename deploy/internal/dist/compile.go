package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const mainPackage = "./cmd/gatehouse"

type platform struct{ os, arch string }

// parsePlatforms sorts them, so that their order changes no checksum file.
func parsePlatforms(names []string) (platforms []platform, _ error) {
	if len(names) == 0 {
		return nil, errors.New("PLATFORMS is empty")
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		parts := strings.Split(name, "/")
		if len(parts) != 2 || slices.Contains(parts, "") {
			return nil, fmt.Errorf("PLATFORMS: %q is not of the form linux/amd64; separate several with spaces", name)
		}
		platforms = append(platforms, platform{parts[0], parts[1]})
	}
	return platforms, nil
}

// runGo overrides the builder's own settings that would change the binary.
func (p platform) runGo(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(),
		"GOOS="+p.os, "GOARCH="+p.arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0", "GOFLAGS=-mod=readonly", "GOWORK=off")
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w", args[0], err)
	}
	return output, nil
}

// compile has the Dockerfile's flags.
func (p platform) compile(ctx context.Context, r release) ([]byte, error) {
	dir, err := os.MkdirTemp("", "gatehouse-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary, link := filepath.Join(dir, "gatehouse"), "-s -w -X main.version="+r.version+" -X main.commit="+r.commit
	if _, err := p.runGo(ctx, "build", "-trimpath", "-buildvcs=false", "-ldflags", link, "-o", binary, mainPackage); err != nil {
		return nil, err
	}
	return os.ReadFile(binary)
}
