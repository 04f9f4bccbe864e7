// Package agent runs a command with an agent's token, and ends that token with the command.
//
// It trusts the command with the token alone, whose limits the gateway holds. A second process revokes the token
// and removes its file once this one has ended, even by SIGKILL. It is no sandbox.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/term"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/routes"
)

const folderPrefix = "gatehouse-agent-"

// Session is a command that has its token, and has yet to run.
type Session struct {
	Token   *v1.AccessToken
	command *exec.Cmd
	// cleaner acts when lifeline closes.
	cleaner  *exec.Cmd
	lifeline io.WriteCloser
}

// Begin makes the token and its kubeconfig. Run must follow.
func Begin(ctx context.Context, target client.Target, request client.TokenRequest, args []string, remarks io.Writer) (*Session, error) {
	s := &Session{command: exec.Command(args[0], args[1:]...)} //nolint:noctx // It gets this program's signals instead.
	if s.command.Err != nil {
		return nil, s.command.Err
	}
	gateway, err := client.New(target, remarks)
	if err != nil {
		return nil, err
	}
	template, err := gateway.Template(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", folderPrefix)
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "kubeconfig")
	if err := s.startCleaner(file); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	if s.Token, err = gateway.CreateToken(ctx, request); err == nil {
		err = s.writeKubeconfig(file, template, gateway.Cluster(""), target)
	}
	if err != nil {
		return nil, errors.Join(err, s.end())
	}
	s.command.Env = append(os.Environ(), clientcmd.RecommendedConfigPathEnvVar+"="+file)
	s.command.Stdin, s.command.Stdout, s.command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return s, nil
}

// writeKubeconfig starts the agent in its owner's cluster and namespace.
func (s *Session) writeKubeconfig(file string, template client.Template, cluster string, owner client.Target) error {
	text, err := template.WithToken(s.Token)
	if err != nil {
		return err
	}
	if _, err := s.lifeline.Write(text); err != nil {
		return err
	}
	if s.Token.Spec.Agent == "" {
		// It has dropped the field, and issued a token with all of the user's rights.
		return errors.New("the gateway is of a release that knows no agents; upgrade it")
	}
	config, err := clientcmd.Load(text)
	if err != nil {
		return err
	}
	if current := config.Contexts[cluster]; current != nil && cluster != routes.OwnAPIName {
		overrides := &clientcmd.ConfigOverrides{CurrentContext: owner.Context}
		config.CurrentContext = cluster
		current.Namespace, _, _ = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(owner.Rules(), overrides).Namespace()
	}
	return clientcmd.WriteToFile(*config, file)
}

func (s *Session) startCleaner(file string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	s.cleaner = exec.Command(self, "agent", "cleanup", file) //nolint:noctx // It must outlive this process.
	s.cleaner.Stderr, s.cleaner.SysProcAttr = os.Stderr, apart()
	if s.lifeline, err = s.cleaner.StdinPipe(); err != nil {
		return err
	}
	return s.cleaner.Start()
}

func (s *Session) end() error {
	_ = s.lifeline.Close() // Waiting would close it too.
	if s.cleaner.Wait() != nil && s.Token != nil && s.Token.Name != "" {
		return fmt.Errorf("the agent's token may still work; run `gatehouse token revoke %s`", s.Token.Name)
	}
	return nil
}

// Run returns the command's exit code, once its token has been revoked. As in a shell, that is 128 plus a signal that has ended it.
func (s *Session) Run() (code int, _ error) {
	// These stay caught, since an interactive command takes Ctrl-C as its own.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err := s.command.Start(); err != nil {
		return 0, errors.Join(err, s.end())
	}
	go func() {
		for received := range signals {
			// A terminal has sent its Ctrl-C to the command too.
			if received != os.Interrupt || !term.IsTerminal(int(os.Stdin.Fd())) {
				_ = s.command.Process.Signal(received) // It may have ended.
			}
		}
	}()
	_ = s.command.Wait() // Its state says the same.
	code = s.command.ProcessState.ExitCode()
	if status, ok := s.command.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return code, s.end()
}

// CleanUpAfter reads a kubeconfig from a lifeline until that closes. Then it revokes the token in it, and removes
// the folder of the command's copy, which the command may have changed.
func CleanUpAfter(lifeline io.Reader, file string) error {
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	text, _ := io.ReadAll(lifeline) // An error is its end too.
	if dir := filepath.Dir(file); strings.HasPrefix(filepath.Base(dir), folderPrefix) {
		_ = os.RemoveAll(dir) // Without its token, what is left opens nothing.
	}
	if len(text) == 0 {
		return nil
	}
	return client.RevokeOwnToken(context.Background(), text)
}
