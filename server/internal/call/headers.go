package call

import "net/http"

const (
	// RequestMemory is what any open request is counted for: its goroutines, and its state here and in net/http.
	RequestMemory = 17 << 10
	// UploadWindow is what one HTTP/2 request may send ahead of what its handler has read.
	UploadWindow = 256 << 10
)

// HeaderSize is how large a request is before its body has been read.
type HeaderSize struct {
	// Bytes and Lines are the URL and the headers, as HTTP/1.1 spells them.
	Bytes, Lines int
	// Memory is what they take when parsed and copied for an upstream, with the part of the body that may arrive unasked.
	Memory int
}

// MeasureHeaders takes time by the number of headers.
func MeasureHeaders(r *http.Request) HeaderSize {
	// A URL is parsed several times, into a map of its parameters and into selectors.
	const perField, perHeaderByte, perURLByte = 160, 2, 8
	bytes, fields := 0, 0
	for name, values := range r.Header {
		fields += len(values)
		for _, value := range values {
			bytes += len(name) + len(value) + len(": \r\n")
		}
	}
	size := HeaderSize{
		Bytes: bytes + len(r.RequestURI), Lines: fields, Memory: fields*perField + bytes*perHeaderByte + len(r.RequestURI)*perURLByte,
	}
	if r.ProtoMajor == 2 && r.ContentLength < 0 {
		size.Memory += UploadWindow
	} else if r.ProtoMajor == 2 {
		size.Memory += int(min(r.ContentLength, UploadWindow))
	}
	return size
}
