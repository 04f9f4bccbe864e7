package activity

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/replicas"
)

// reuse is how long the others' answers serve, since each question is a write to etcd.
const reuse = 2 * time.Second

// Coverage says how complete a report is.
type Coverage struct {
	// Since is when the last of the replicas began to count. Earlier requests may be missing.
	Since time.Time `json:"since"`
	// Replicas is how many are counted, and Gaps has a sentence about each part that is missing.
	Replicas int      `json:"replicas"`
	Gaps     []string `json:"gaps,omitempty"`
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// peers asks the other replicas for their counts.
type peers[Answer any] struct {
	group *replicas.Group
	topic string

	mu      sync.Mutex
	askedAt time.Time
	answers []Answer
	gaps    []string
}

// ask returns values that must not be changed.
func (p *peers[Answer]) ask(ctx context.Context) (answers []Answer, gaps []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.askedAt) >= reuse {
		// Others will reuse the result, so it must not depend on this caller's patience. The calls have deadlines.
		p.answers, p.gaps = p.askNow(context.WithoutCancel(ctx))
		p.askedAt = time.Now()
	}
	return p.answers, p.gaps
}

func (p *peers[Answer]) askNow(ctx context.Context) (answers []Answer, gaps []string) {
	var texts map[string][]byte
	others, err := p.group.Others(ctx)
	if err == nil && len(others) > 0 {
		texts, err = p.group.Ask(ctx, others, p.topic, nil, func([]byte) bool { return false })
	}
	if err != nil {
		return nil, []string{"only one replica is counted, because the gateway's store is out of reach or full"}
	}
	for _, other := range others {
		var answer Answer
		if json.Unmarshal(texts[other.ID], &answer) != nil {
			gaps = append(gaps, fmt.Sprintf("the replica %s did not answer", other.Name))
			continue
		}
		answers = append(answers, answer)
	}
	return answers, gaps
}
