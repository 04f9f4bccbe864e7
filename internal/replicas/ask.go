package replicas

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/budget"
)

const (
	// MaxAnswer is in bytes, and within what etcd takes in one request.
	MaxAnswer = 1 << 20
	// answerTimeout is how long a replica has to answer.
	answerTimeout = 3 * time.Second
)

// Ask puts a question to some replicas. It returns their answers by ID, as soon as each has
// given one or enough is true of one. Any that is missing has been silent.
func (g *Group) Ask(
	ctx context.Context, whom []Replica, topic string, question []byte, enough func(answer []byte) bool,
) (map[string][]byte, error) {
	lease := clientv3.LeaseID(g.lease.Load())
	if lease == clientv3.NoLease {
		return nil, errors.New("this replica cannot write to etcd")
	}
	// Questions have a rate of their own, and are no part of a user's budget of writes.
	ctx, cancel := context.WithTimeout(budget.NewContext(ctx, nil), callTimeout+answerTimeout)
	defer cancel()
	name := topic + "/" + rand.Text()
	asked, folder := g.prefix+"questions/"+name, g.prefix+"answers/"+name+"/"
	defer func() { go g.deleteQuestion(context.WithoutCancel(ctx), asked, folder) }()
	put, err := g.client.Put(ctx, asked, string(question), clientv3.WithLease(lease))
	if err != nil {
		return nil, fmt.Errorf("writing to etcd: %w", err)
	}
	ctx, cancel = context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answers := map[string][]byte{}
	// From the question on, since an answer may be there already.
	replies := g.client.Watch(ctx, folder,
		clientv3.WithPrefix(), clientv3.WithRev(put.Header.GetRevision()+1), clientv3.WithFilterDelete())
	for reply := range replies {
		for _, event := range reply.Events {
			answers[strings.TrimPrefix(string(event.Kv.Key), folder)] = event.Kv.Value
			if enough(event.Kv.Value) {
				return answers, nil
			}
		}
		if !slices.ContainsFunc(whom, func(r Replica) bool { return answers[r.ID] == nil }) {
			break
		}
	}
	return answers, nil
}

// deleteQuestion tries for as long as the lease would outlast an outage.
func (g *Group) deleteQuestion(ctx context.Context, question, answers string) {
	for range 3 {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := g.client.Txn(ctx).Then(clientv3.OpDelete(question), clientv3.OpDelete(answers, clientv3.WithPrefix())).Commit()
		cancel()
		if err == nil {
			return
		}
	}
}

// answer follows the questions after a revision, until the context or the watch ends.
func (g *Group) answer(ctx context.Context, lease clientv3.LeaseID, after int64, topics map[string]func([]byte) []byte) error {
	var running sync.WaitGroup
	defer running.Wait()
	folder := g.prefix + "questions/"
	// Without progress reports, an idle watch would resume from a revision that is long compacted.
	replies := g.client.Watch(ctx, folder,
		clientv3.WithPrefix(), clientv3.WithRev(after+1), clientv3.WithFilterDelete(), clientv3.WithProgressNotify())
	for reply := range replies {
		if err := reply.Err(); err != nil {
			return fmt.Errorf("watching for questions: %w", err)
		}
		for _, event := range reply.Events {
			key := string(event.Kv.Key)
			name := strings.TrimPrefix(key, folder)
			topic, _, _ := strings.Cut(name, "/")
			if topics[topic] == nil || clientv3.LeaseID(event.Kv.Lease) == lease {
				continue
			}
			running.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, answerTimeout)
				defer cancel()
				put := clientv3.OpPut(g.prefix+"answers/"+name+"/"+g.id, string(topics[topic](event.Kv.Value)), clientv3.WithLease(lease))
				// Nobody would delete a late one. The asker reports a failure, as silence.
				_, _ = g.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), ">", 0)).Then(put).Commit()
			})
		}
	}
	return errors.New("the watch for questions has ended")
}
