package sessions

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/replicas"
)

// answer is one replica's sessions. It travels as JSON in gzip.
type answer struct {
	Sessions []v1.Session `json:"sessions"`
	LeftOut  int          `json:"leftOut,omitempty"`
}

// encode leaves out the youngest, until the rest fits.
func encode(all []v1.Session, most int) []byte {
	for n := min(most, len(all)); ; n /= 2 {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		// Neither can fail, on a buffer.
		_ = json.NewEncoder(packer).Encode(answer{all[:n], len(all) - n})
		_ = packer.Close()
		if packed.Len() <= replicas.MaxAnswer {
			return packed.Bytes()
		}
	}
}

func decode(packed []byte) (a answer, _ error) {
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return a, err
	}
	err = json.NewDecoder(io.LimitReader(text, 256*replicas.MaxAnswer)).Decode(&a)
	return a, err
}
