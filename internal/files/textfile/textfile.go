// Package textfile reads text as editors and shells save it. It trusts nothing
// about the encoding, and returns UTF-8 without a byte order mark.
package textfile

import (
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the text of a file. UTF-16 is what Windows PowerShell's ">" writes.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return ReadFrom(file)
}

// ReadFrom is Read for a stream.
func ReadFrom(r io.Reader) ([]byte, error) {
	return io.ReadAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
}
