package textfile

import (
	"errors"

	"github.com/gatehouse/gatehouse/internal/files/shape"
)

// The most that YAML's aliases may add to the files that one command or one key reads.
const aliasBytes, aliasNodes = 8 << 20, 200_000

// Aliases keeps decoders from expanding YAML's aliases without a bound. They count aliases and not their size, so a few
// kilobytes that repeat one long string can take gigabytes. Its zero value has seen no text.
type Aliases struct{ bytes, nodes int }

// Check comes before a text is decoded. One that is not well-formed passes, for its decoder to explain.
func (a *Aliases) Check(text []byte) error {
	if !shape.MayHaveAliases(text) {
		return nil
	}
	// No text is larger than this without aliases, in which an escape can grow by half.
	plain := shape.Size{Bytes: len(text) * 3 / 2, Nodes: 3*shape.Indicators(text) + 1}
	limit := shape.Size{Bytes: plain.Bytes + aliasBytes - a.bytes, Nodes: plain.Nodes + aliasNodes - a.nodes, Depth: 10_000}
	size, _ := shape.OfYAML(text, limit)
	if size.Check(limit) != nil {
		return errors.New("its YAML aliases expand to more than 8 MiB or 200,000 keys and values, or refer to themselves")
	}
	a.bytes, a.nodes = a.bytes+max(size.Bytes-plain.Bytes, 0), a.nodes+max(size.Nodes-plain.Nodes, 0)
	return nil
}

// CheckAliases is Aliases.Check for a text that stands alone.
func CheckAliases(text []byte) error { return new(Aliases).Check(text) }
