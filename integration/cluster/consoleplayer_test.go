package cluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// checkTerminal plays casts on a screen of 10 by 3, and compares what is drawn.
func checkTerminal(t *testing.T, b *Browser) {
	const play = `async (events, times) => {
		const [{ readCast }, { Playback }, { drawScreen }] =
			await Promise.all(['cast', 'playback', 'view'].map((name) => import('/player/' + name + '.js')));
		const lines = events.map((e, i) => JSON.stringify([i, ...(/^\d+x\d+$/.test(e) ? ['r', e] : ['o', e])]));
		const playback = new Playback(await readCast(
			['{"version":2,"width":10,"height":3,"env":{"TERM":"dumb"}}', ...lines, '[9, "o", "cut sho'].join('\n')));
		for (const time of times) while (!playback.approach(time));
		const screen = document.createElement('div');
		drawScreen(screen, playback.terminal.screen);
		const run = (s) => (s.style?.cssText ? '<' + s.style.cssText + s.textContent + '>' : s.textContent);
		return [...screen.children].slice(0, 4).map((line) => [...line.childNodes].map(run).join('').trimEnd()).join('|');
	}`
	for _, c := range []struct {
		name, want string
		events     []string
	}{
		{"lines wrap and scroll", "0123456789|ab|c", []string{"gone\r\n0123456789ab\r\nc"}},
		{"a full line is not wrapped twice", "0123456789|a|", []string{"0123456789\r\na"}},
		{"output without a terminal has bare line feeds", "a|b|", []string{"1\ra\nb\n"}},
		{
			"a flood of colours is drawn without them", strings.Repeat("x", 500) + "|||",
			[]string{"500x20", "\x1b[31m" + strings.Repeat("x", 500) + "\x1b[5H" + strings.Repeat("\x1b[32my", 6000)},
		},
		{"the cursor moves", "a       t|  y x|z", []string{"a\tt\x1b[2;5Hx\x1b[3Dy\x1b[99B\x1b[Gq\bz"}},
		{"erasing", "   de|ab|", []string{"abcde\r\nabcde\r\nabcde\x1b[1;3H\x1b[1K\x1b[2;3H\x1b[J"}},
		{"inserting and deleting", "a  bd|new|one", []string{"abcd\r\none\x1b[1;3H\x1b[P\x1b[D\x1b[2@\x1b[2H\x1b[Lnew"}},
		{"a region scrolls alone", "head|b|c", []string{"head\x1b[2;3r\x1b[2Ha\r\nb\r\nc"}},
		{"the alternate screen is its own", "vi||", []string{"shell\x1b[?1049h\x1b[Hvi"}},
		{"and gives the main one back", "shell!||", []string{"shell\x1b[?1049h\x1b[Hvi\x1b[?1049l!"}},
		{"a sequence spans events", "<color: var(--ansi-2);a>b||", []string{"\x1b", "[3", "2ma\x1b[mb"}},
		{
			"256 and direct colours", "<color: rgb(255, 135, 0);a><background-color: rgb(1, 2, 3);b>||",
			[]string{"\x1b[38;5;208ma\x1b[0;48:2::1:2:3mb"},
		},
		{"a resize wraps anew, and keeps the cursor's line", "bb|c", []string{"a\r\nbbbbb\r\nc", "3x2"}},
		{"a tab at the margin overwrites nothing", "0123456789|x|", []string{"0123456789\tx"}},
		{"wide and joining characters, and lines", "日本e\u0301┌─x||", []string{"日本e\u0301\x1b(0lq\x1b(B\x1b[8Gx"}},
		{
			"nothing is hidden or reordered", "a\ufffdbsecret|next|",
			[]string{"a\u202eb\x1b]8;;https://x\x1b\\\x1b[8msecret\x1b]52;open\r\nnext"},
		},
		{"huge numbers cost nothing", "ok|||", []string{"99999x99999", "\x1b[999999999999@\x1b[999999999L\x1b[999999999b\x1b[2J\x1b[Hok"}},
	} {
		if got := b.Eval(play, c.events, []int{9}); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
	Equal(t, b.Eval(play, []string{"a", "b", "4x1", "\x1b[2Jc"}, []int{9, 1}), "ab||")

	const notes = `async (width, output) => {
		const [{ Terminal }, { drawScreen }] = await Promise.all(['terminal', 'view'].map((name) => import('/player/' + name + '.js')));
		const terminal = new Terminal(width, 20);
		terminal.write(output);
		return terminal.screen.scrollback.lines[0] + drawScreen(document.createElement('div'), terminal.screen);
	}`
	Equal(t, b.Eval(notes, 80, "first"+strings.Repeat("\r\nline", 5000)), "first\n")
	Equal(t, b.Eval(notes, 80, "cleared\x1b[H\x1b[2J\x1b[3J\x1bc"), "cleared\n")
	Contains(t, b.Eval(notes, 80, "first"+strings.Repeat("\r\nline", 20_024)), "The first 5 lines that scrolled off are not kept")
	Contains(t, b.Eval(notes, 501, ""), "larger than 500 by 200")
	Contains(t, b.Eval(notes, 500, strings.Repeat("\x1b[32my", 6000)), "too many colours")
}

// terminalStep is some output, and then perhaps a new size.
type terminalStep struct {
	Output        string
	Columns, Rows int
}

// compareWithTmux gives the player and tmux the same seeded output, of three sorts in turn.
func compareWithTmux(t *testing.T, b *Browser) {
	const play = `async (columns, rows, steps, joined) => {
		const [{ Terminal }, { textOf }] = await Promise.all(['terminal', 'lines'].map((name) => import('/player/' + name + '.js')));
		const terminal = new Terminal(columns, rows);
		for (const step of steps) {
			terminal.write(step.Output);
			if (step.Columns) terminal.screen.resize(step.Columns, step.Rows);
		}
		const { scrollback, lines } = terminal.screen;
		const all = [...scrollback.lines, ...lines.map((line) => textOf(line) + (line.wrapped ? '' : '\n'))];
		return joined ? all.join('') : all.map((line) => line.trimEnd()).join('\n');
	}`
	socket := filepath.Join(t.TempDir(), "tmux")
	config := WriteFile(t, "tmux.conf", []byte("set -g status off\nset -g history-limit 10000\n"))
	run := func(args ...string) lab.Result {
		return Lab(t).Run(t.Context(), lab.Command{
			Name: "tmux", Args: append([]string{"-u", "-S", socket, "-f", config}, args...),
			Env: []string{"LC_ALL=C.UTF-8", "SHELL=/bin/sh"},
		})
	}
	tmux := func(args ...string) string { return OK(t, run(args...)) }
	tmux("new-session", "-d", "sleep 300") // It keeps the server up between the others, and ends by itself.
	defer run("kill-server")
	for seed := range uint64(90) {
		random := rand.New(rand.NewPCG(seed, 0))
		columns, rows, resizes := []int{80, 20, 33}[random.IntN(3)], 4+random.IntN(8), seed%3 == 2
		steps := []terminalStep{{Output: shellOutput(random, columns)}}
		if seed%3 == 1 {
			steps[0].Output = screenOutput(random, columns, rows)
		}
		for resizes && len(steps) < 4 {
			width := 10 + random.IntN(80)
			steps[len(steps)-1].Columns, steps[len(steps)-1].Rows = width, 2+random.IntN(10)
			steps = append(steps, terminalStep{Output: shellOutput(random, width)})
		}

		session := fmt.Sprint("seed", seed, ":")
		// A title, which comes after all that was written before it, tells when tmux has caught up.
		await := func(title string) {
			Eventually(t, func() error { return Containing(tmux("display", "-p", "-t", session, "#{pane_title}"), title) })
		}
		device := tmux("new-session", "-d", "-P", "-F", "#{pane_tty}", "-s", session[:len(session)-1],
			"-x", fmt.Sprint(columns), "-y", fmt.Sprint(rows),
			`stty raw -echo; printf '\033]2;ready\007'; exec sleep 300`)
		await("ready")
		terminal := Must(os.OpenFile(strings.TrimSpace(device), os.O_WRONLY|syscall.O_NOCTTY, 0))(t)
		for i, step := range steps {
			Must(fmt.Fprintf(terminal, "%s\x1b]2;step %d\a", step.Output, i))(t)
			await(fmt.Sprint("step ", i))
			if step.Columns > 0 {
				tmux("resize-window", "-t", session, "-x", fmt.Sprint(step.Columns), "-y", fmt.Sprint(step.Rows))
			}
		}
		Check(t, terminal.Close())
		// After a resize tmux wraps its scrollback anew too, so there whole lines are compared, and otherwise rows.
		want := tmux("capture-pane", map[bool]string{true: "-pJ", false: "-p"}[resizes], "-S", "-", "-t", session,
			";", "kill-session", "-t", session)
		if got, want := trimLines(b.Eval(play, columns, rows, steps, resizes)), trimLines(want); got != want {
			t.Errorf("seed %d, %dx%d, %+q:\nthe player shows\n%s\nand tmux\n%s", seed, columns, rows, fmt.Sprint(steps), got, want)
		}
	}
}

func trimLines(text string) string {
	return strings.TrimRight(regexp.MustCompile(`(?m) +$`).ReplaceAllString(text, ""), "\n")
}

func letters(random *rand.Rand, count int) string {
	text := make([]byte, count)
	for i := range text {
		text[i] = byte('a' + random.IntN(26))
	}
	return string(text)
}

// shellOutput is lines as commands print them: with tabs, colours and wide characters, and often ending near the margin.
func shellOutput(random *rand.Rand, columns int) string {
	var out strings.Builder
	for range 5 + random.IntN(20) {
		for range random.IntN(6) {
			out.WriteString([]string{
				letters(random, 1+random.IntN(12)), letters(random, columns-2+random.IntN(4)), "\t", "\t" + letters(random, 3),
				"a b", "日本語", "e\u0301",
				"\x1b[31m\x1b[K" + letters(random, 4) + "\x1b[m\x1b[K",
			}[random.IntN(8)])
		}
		out.WriteString("$\r\n")
	}
	return out.String()
}

// screenOutput moves about, erases and scrolls, as an editor does.
func screenOutput(random *rand.Rand, columns, rows int) string {
	var out strings.Builder
	for range 80 {
		n, text := 1+random.IntN(4), letters(random, 1+random.IntN(columns))
		place := fmt.Sprintf("\x1b[%d;%dH", 1+random.IntN(rows), 1+random.IntN(columns))
		choices := []string{
			text, text, text, place, place, "\r\n", "\n", "\t", "x\b", fmt.Sprintf("\r%s", letters(random, columns)), "\x1bM",
			fmt.Sprintf("\x1b[%d%c", n, "ABCDEFGdXPZ"[random.IntN(11)]), fmt.Sprintf("\x1b[%d%c", n, "LMST"[random.IntN(4)]),
			fmt.Sprintf("\x1b[%dK", random.IntN(3)), place + fmt.Sprintf("\x1b[%dJ", random.IntN(3)), fmt.Sprintf("\rab\b\x1b[%d@", n),
			fmt.Sprintf("\x1b[2;%dr\x1b[2H%s\r\n\n\n%[2]s\x1b[r", rows-1, text), "\x1b7" + place + text + "\x1b8",
			"\x1b[?1049h" + place + text + "\x1b[?1049l", "\x1bH", "\x1b[g",
		}
		out.WriteString(choices[random.IntN(len(choices))])
	}
	return out.String()
}
