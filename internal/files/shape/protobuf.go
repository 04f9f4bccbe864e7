package shape

import (
	"bytes"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// deepestMessage is beyond any of Kubernetes' types, none of which holds itself.
const deepestMessage = 24

// OfProtobuf measures a body in Kubernetes' protobuf form. It has no schema, so it takes every string for a message as
// far as that reads like one. That overrates some text a little, and underrates nothing. It leaves Depth at zero.
func OfProtobuf(body []byte) Size {
	return Size{Bytes: len(body), Nodes: countFields(body, 0)}
}

// Fields returns the first two strings or messages that a message has under a field's number.
func Fields(message []byte, number uint64) (found [][]byte) {
	for at, field := range fieldsOf(message) {
		if at == number && len(found) < 2 {
			found = append(found, field)
		}
	}
	return found
}

// countFields counts the strings and messages. A number takes no more room decoded than eight times its bytes.
func countFields(message []byte, depth int) (count int) {
	if depth >= deepestMessage {
		return 0
	}
	for _, field := range fieldsOf(message) {
		count += 1 + countFields(field, depth+1)
	}
	return count
}

// fieldsOf yields the strings and messages, by their numbers. Like Kubernetes' generated decoders, and unlike
// protowire, it lets a varint have bits beyond the 64th, and a number beyond the 32nd.
func fieldsOf(message []byte) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		// This begins a body, and the object within a watch's event.
		for rest := bytes.TrimPrefix(message, []byte("k8s\x00")); len(rest) > 0; {
			var tag, length uint64
			tag, rest = cutVarint(rest)
			switch protowire.Type(tag & 7) {
			case protowire.VarintType:
				_, rest = cutVarint(rest)
			case protowire.Fixed32Type:
				length = 4
			case protowire.Fixed64Type:
				length = 8
			case protowire.BytesType:
				length, rest = cutVarint(rest)
				if length <= uint64(len(rest)) && !yield(tag>>3&math.MaxUint32, rest[:length]) {
					return
				}
			case protowire.StartGroupType, protowire.EndGroupType:
			default:
				return
			}
			rest = rest[min(length, uint64(len(rest))):]
		}
	}
}

func cutVarint(data []byte) (value uint64, rest []byte) {
	for i, b := range data[:min(len(data), 10)] {
		value |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			return value, data[i+1:]
		}
	}
	return 0, nil
}
