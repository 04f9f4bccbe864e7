package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// expand returns a file as it is, and of a folder its manifests. The others are in folders below that are not read.
func expand(path string, recursive bool) (files, others []string, _ error) {
	if path == "-" || !isFolder(path) {
		return []string{path}, nil, nil // Reading it says what is wrong.
	}
	files, folders, err := listFolder(path)
	for _, folder := range folders {
		below, belowErr := manifestsBelow(folder, 1)
		if !recursive {
			others = append(others, below...)
			continue
		}
		if belowErr != nil {
			return nil, nil, belowErr
		}
		files = append(files, below...)
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s has no .yaml, .yml or .json file", path)
		if len(others) > 0 {
			err = fmt.Errorf("%w; --recursive reads the folders in it", err)
		}
	}
	return files, others, err
}

func manifestsBelow(folder string, depth int) ([]string, error) {
	const maxDepth = 16
	if depth > maxDepth {
		return nil, fmt.Errorf("%s lies more than %d folders deep; look for a link that leads back", folder, maxDepth)
	}
	files, folders, err := listFolder(folder)
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		below, err := manifestsBelow(folder, depth+1)
		if err != nil {
			return files, err
		}
		files = append(files, below...)
	}
	return files, nil
}

func listFolder(folder string) (manifests, folders []string, _ error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		switch path := filepath.Join(folder, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."): // Git's, editors' and macOS's.
		case isFolder(path):
			folders = append(folders, path)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			manifests = append(manifests, path)
		}
	}
	return manifests, folders, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
