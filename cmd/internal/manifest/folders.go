package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// expand returns a file as it is, and of a folder its manifests. The others are in folders below that are not read.
func (s *Set) expand(path string) (files, others []string, _ error) {
	if path == "-" || !isFolder(path) {
		return []string{path}, nil, nil // Reading it says what is wrong.
	}
	files, folders, err := s.listFolder(path)
	for _, folder := range folders {
		below, belowErr := s.manifestsBelow(folder, 1)
		if !s.options.Recursive {
			if belowErr != nil {
				s.doubtFolder(folder, belowErr.Error())
			}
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

func (s *Set) manifestsBelow(folder string, depth int) ([]string, error) {
	const maxDepth = 16
	if depth > maxDepth {
		return nil, fmt.Errorf("%s lies more than %d folders deep; look for a link that leads back", folder, maxDepth)
	}
	files, folders, err := s.listFolder(folder)
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		below, err := s.manifestsBelow(folder, depth+1)
		if err != nil {
			return files, err
		}
		files = append(files, below...)
	}
	return files, nil
}

func (s *Set) listFolder(folder string) (manifests, folders []string, _ error) {
	entries, err := os.ReadDir(folder)
	if err == nil && len(entries) == 0 {
		s.doubtFolder(folder, "the folder is empty, as a Git submodule is until it is fetched")
	}
	for _, entry := range entries {
		switch path := filepath.Join(folder, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."): // Git's, editors' and macOS's.
		case isFolder(path):
			folders = append(folders, path)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			manifests = append(manifests, path)
		default:
			if _, err := os.Stat(path); err != nil {
				s.doubtFolder(path, "the link leads nowhere")
			}
		}
	}
	return manifests, folders, err
}

// doubtFolder keeps --prune from running, since a path may have been meant to hold manifests. Without --all-kinds
// or --recursive it does nothing, so that a plain apply ignores the folders below as it always has.
func (s *Set) doubtFolder(path, why string) {
	if s.options.AllKinds || s.options.Recursive {
		s.doubt(path, "%s", why)
	}
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
