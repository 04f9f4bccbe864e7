package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

var errExited = errors.New("it has exited")

// Process is a server that the lab started.
type Process struct {
	command Command
	cmd     *exec.Cmd
	logFile string
	done    chan struct{}
}

// Start runs a program in a folder until it is stopped or the lab is closed.
func (l *Lab) Start(dir, name string, args ...string) (*Process, error) {
	return l.StartCommand(Command{Name: name, Args: args, Dir: dir})
}

// StartAgain runs the command of a process that has ended.
func (l *Lab) StartAgain(p *Process) (*Process, error) { return l.StartCommand(p.command) }

// StartCommand is Start with further variables.
func (l *Lab) StartCommand(command Command) (*Process, error) {
	dir, name, args := command.Dir, command.Name, command.Args
	path, err := l.Program(name)
	if err != nil {
		return nil, err
	}
	log, err := os.CreateTemp(l.Dir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p := &Process{command: command, logFile: log.Name(), done: make(chan struct{})}
	p.cmd = exec.Command(path, args...) //nolint:noctx // The lab ends it.
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = dir, log, log, childAttributes()
	p.cmd.Env = append(l.environment(), command.Env...)
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	go func() {
		_ = p.cmd.Wait() // ExitCode has the result.
		close(p.done)
	}()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, p)
	return p, nil
}

// environment keeps the user's own kubeconfig, caches and proxies out of the lab.
func (l *Lab) environment() []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.Dir, "GORACE=atexit_sleep_ms=0"}
	if l.coverDir != "" {
		env = append(env, "GOCOVERDIR="+l.coverDir)
	}
	return env
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns what the process has printed.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.logFile)
	return string(data)
}

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process at once.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop asks the process to end, and fails unless it does so cleanly.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait fails unless the process exits with 0 within a minute.
func (p *Process) Wait() error {
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		p.Signal(syscall.SIGQUIT)
		<-p.done
	}
	if code := p.cmd.ProcessState.ExitCode(); code != 0 {
		return p.explain(fmt.Errorf("exit code %d", code))
	}
	return nil
}

// Await calls check until it succeeds, and gives up if the process exits.
func (p *Process) Await(ctx context.Context, check func() error) error {
	err := Eventually(ctx, 2*time.Minute, func() error {
		select {
		case <-p.done:
			return errExited
		default:
			return check()
		}
	})
	if err != nil {
		return p.explain(err)
	}
	return nil
}

func (p *Process) explain(err error) error {
	log := p.Log()
	return fmt.Errorf("%s: %w; its log ends:\n%s", p.command.Name, err, log[max(0, len(log)-6000):])
}

// Command is a program to run to its end.
type Command struct {
	Name  string
	Args  []string
	Dir   string
	Env   []string
	Stdin io.Reader
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Err describes a failed command, and is nil for one that succeeded.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("exit code %d: %s", r.Code, strings.TrimSpace(r.Stderr))
}

// programFor spares the gateway's commands that only call its API, or write files in turn, the race
// detector: it makes each start take four times as long, and the tests make very many.
func (l *Lab) programFor(command Command) (string, error) {
	concurrent := []string{"serve", "login", "backup", "restore", "doctor", "session"}
	if command.Name == "gatehouse" && l.plainGatehouse != "" && (len(command.Args) == 0 || !slices.Contains(concurrent, command.Args[0])) {
		return l.plainGatehouse, nil
	}
	return l.Program(command.Name)
}

// Cmd prepares a command without running it. If its program is missing, it fails to start.
func (l *Lab) Cmd(ctx context.Context, command Command) *exec.Cmd {
	path, err := l.programFor(command)
	cmd := exec.CommandContext(ctx, path, command.Args...)
	if err != nil {
		cmd.Err = err
	}
	cmd.Dir, cmd.Env, cmd.Stdin = command.Dir, append(l.environment(), command.Env...), command.Stdin
	cmd.SysProcAttr, cmd.WaitDelay = childAttributes(), 5*time.Second
	return cmd
}

// Run runs a command for two minutes at most. One that cannot start has code -1.
func (l *Lab) Run(ctx context.Context, command Command) Result {
	// Installing the program does not count against the time.
	if _, err := l.programFor(command); err != nil {
		return Result{Stderr: err.Error(), Code: -1}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := l.Cmd(ctx, command)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() < 0 {
		stderr.WriteString(err.Error())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// With runs a client program with a kubeconfig.
func (l *Lab) With(ctx context.Context, kubeconfig, name string, args ...string) Result {
	return l.Run(ctx, Command{Name: name, Args: args, Env: []string{"KUBECONFIG=" + kubeconfig}})
}
