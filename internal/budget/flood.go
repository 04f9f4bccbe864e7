package budget

import (
	"context"
	"time"
)

// net/http parses headers before any handler could make them wait for a turn, and takes time by the number of lines. So an
// owner pays afterwards: for each line that they have sent or left unfinished, their large headers are read slowly for a time.
const (
	// freeHeaderLines is more than a real request has, save under --as for someone in very many groups.
	freeHeaderLines = 2500
	// slowTimePerLine is some twenty times the CPU that a line takes.
	slowTimePerLine, longestSlowTime = 10 * time.Microsecond, 10 * time.Second
	// slowReadPause comes before each further read of a large header.
	slowReadPause = 500 * time.Millisecond
	// lineMemory is what one short line is counted for.
	lineMemory = 10 * headerFactor
)

// CountHeaderLines takes the number that a request has had.
func CountHeaderLines(ctx context.Context, lines int) {
	if c := claimOf(ctx); c != nil && lines > freeHeaderLines {
		c.conn.oweForLines(int64(lines))
	}
}

func (c *Conn) oweForLines(lines int64) {
	c.memory.change(func(*Pool) {
		a := c.memory.account
		left := max(time.Until(a.slowUntil), 0) + time.Duration(lines)*slowTimePerLine
		a.slowUntil = time.Now().Add(min(left, longestSlowTime))
	})
}

func (c *Conn) isOwing() (owing bool) {
	c.memory.change(func(*Pool) { owing = time.Now().Before(c.memory.account.slowUntil) })
	return owing
}

// awaitTurnIfFlooding comes before net/http computes with what a connection has read, for a handshake or for headers. The
// connections of a flood do that on few cores, so that they queue here and not before everyone else in the scheduler.
func (c *Conn) awaitTurnIfFlooding() {
	if !c.currentOwner().IsStranger() {
		return
	}
	flooding := c.isOwing()
	c.descriptor.change(func(*Pool) { flooding = flooding || time.Now().Before(c.descriptor.account.floodingUntil) })
	if !flooding {
		return
	}
	select {
	case c.budget.floods <- struct{}{}:
		c.hasTurn.Store(true)
		if c.ctx.Err() != nil {
			c.endTurn() // Close has come too early to do so.
		}
	case <-c.ctx.Done():
	}
}

// endTurn comes before anything that may wait.
func (c *Conn) endTurn() {
	if c.hasTurn.Load() && c.hasTurn.Swap(false) {
		<-c.budget.floods
	}
}

func (c *Conn) Write(data []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(data)
}
