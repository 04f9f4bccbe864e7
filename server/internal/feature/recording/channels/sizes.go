package channels

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Sizes reads the channel Resize, which is a series of JSON objects.
type Sizes struct {
	pending []byte
	// broken is set by what is no size, at which the server stops reading too.
	broken bool
}

// Next returns the sizes that are now complete, as COLUMNSxROWS.
func (s *Sizes) Next(data []byte) (sizes []string) {
	if s.broken {
		return nil
	}
	s.pending = append(s.pending, data...)
	for decoder := json.NewDecoder(bytes.NewReader(s.pending)); ; {
		var size struct{ Width, Height uint16 }
		read := decoder.InputOffset()
		if err := decoder.Decode(&size); err != nil {
			s.pending = bytes.Clone(bytes.TrimSpace(s.pending[read:]))
			s.broken = len(s.pending) > 1<<10 || !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
			return sizes
		}
		if size.Width > 0 && size.Height > 0 {
			sizes = append(sizes, fmt.Sprintf("%dx%d", size.Width, size.Height))
		}
	}
}
