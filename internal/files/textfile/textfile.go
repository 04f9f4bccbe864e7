// Package textfile reads text as editors and shells save it. It trusts nothing
// about the encoding, and returns UTF-8 without a byte order mark.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBytes has room for all the RBAC of a very large cluster.
const maxBytes = 64 << 20

var errTooLarge = fmt.Errorf("it is larger than the %d MiB that a text file may have", maxBytes>>20)

// Read returns the text of a file. UTF-16 is what Windows PowerShell's ">" writes.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := ReadFrom(file)
	if errors.Is(err, errTooLarge) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return text, err
}

// ReadFrom is Read for a stream.
func ReadFrom(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if len(text) > maxBytes {
		return nil, errTooLarge
	}
	return text, err
}
