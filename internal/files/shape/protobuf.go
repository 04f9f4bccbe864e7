package shape

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
)

// deepestMessage is beyond any of Kubernetes' types, none of which holds itself.
const deepestMessage = 24

// OfProtobuf measures a body in Kubernetes' protobuf form. It has no schema, so it takes every string for a message as
// far as that reads like one. That overrates some text a little, and underrates nothing. It leaves Depth at zero.
func OfProtobuf(body []byte) Size {
	return Size{Bytes: len(body), Nodes: countFields(body, 0)}
}

// countFields counts the strings and messages. A number takes no more room decoded than eight times its bytes.
// Like Kubernetes' generated decoders, and unlike protowire, it lets a varint have bits beyond the 64th.
func countFields(message []byte, depth int) (count int) {
	// This begins a body, and the object within a watch's event.
	message = bytes.TrimPrefix(message, []byte("k8s\x00"))
	for len(message) > 0 && depth < deepestMessage {
		var tag, length uint64
		tag, message = cutVarint(message)
		switch protowire.Type(tag & 7) {
		case protowire.VarintType:
			_, message = cutVarint(message)
		case protowire.Fixed32Type:
			length = 4
		case protowire.Fixed64Type:
			length = 8
		case protowire.BytesType:
			length, message = cutVarint(message)
			if length <= uint64(len(message)) {
				count += 1 + countFields(message[:length], depth+1)
			}
		case protowire.StartGroupType, protowire.EndGroupType:
		default:
			return count
		}
		message = message[min(length, uint64(len(message))):]
	}
	return count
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
