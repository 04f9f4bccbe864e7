package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the range that the kernel hands out, so that nothing takes
// one between its choice and its use, or during a restart.
const firstPort, portCount, blockSize = 20000, 12000, 100

// portPool hands out ports from blocks that it has claimed. It claims a block by listening on the block's
// first port, which keeps out the labs of other processes, and ends with the process. The zero value is ready.
type portPool struct {
	mu sync.Mutex
	// last is the port that was tried last.
	last   int
	claims map[int]net.Listener
}

func (p *portPool) freeAddr() (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims == nil {
		p.claims = map[int]net.Listener{}
		p.last = firstPort + blockSize*rand.IntN(portCount/blockSize) //nolint:gosec // Not a secret.
	}
	for range portCount {
		p.last = firstPort + (p.last+1-firstPort)%portCount
		if !p.claim(p.last - p.last%blockSize) {
			continue
		}
		if listener, err := listen(p.last); err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", errors.New("no loopback port is free")
}

// claim reports whether the block that begins at a port is this pool's.
func (p *portPool) claim(block int) bool {
	if p.claims[block] != nil {
		return true
	}
	listener, err := listen(block)
	if err != nil {
		return false
	}
	p.claims[block] = listener
	return true
}

func (p *portPool) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, listener := range p.claims {
		_ = listener.Close() // It has accepted nothing.
	}
	clear(p.claims)
}

func listen(port int) (net.Listener, error) {
	return net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)) //nolint:noctx // Binding does not block.
}
