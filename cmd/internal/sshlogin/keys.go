package sshlogin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/term"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

// Keys is what there is to sign with, in the order of trying.
type Keys struct {
	candidates []func() (ssh.Signer, error)
	inAgent    []ssh.Signer
	agent      net.Conn
	prompts    io.Writer
}

// FindKeys returns the key of a file, or with no file the agent's keys, or without any there
// those of ssh's default files. Close must follow.
func FindKeys(ctx context.Context, file string, prompts io.Writer) (*Keys, error) {
	k := &Keys{prompts: prompts}
	agentErr := k.askAgent(ctx)
	files := []string{file}
	if file == "" {
		for _, signer := range k.inAgent {
			k.candidates = append(k.candidates, func() (ssh.Signer, error) { return signer, nil })
		}
		files = nil
		if len(k.candidates) == 0 {
			files = defaultFiles()
		}
	}
	for _, path := range files {
		k.candidates = append(k.candidates, func() (ssh.Signer, error) { return k.fromFile(path) })
	}
	if len(k.candidates) == 0 {
		k.Close()
		return nil, errors.Join(errors.New("there is no SSH key in ssh-agent, nor in ~/.ssh; name one with --key FILE"), agentErr)
	}
	return k, nil
}

// Close leaves the agent.
func (k *Keys) Close() {
	if k.agent != nil {
		_ = k.agent.Close() // Nothing is pending.
	}
}

func (k *Keys) askAgent(ctx context.Context) error {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" {
		return nil
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("ssh-agent cannot be reached at SSH_AUTH_SOCK: %w", err)
	}
	// An agent waits for a touch or a confirmation for as long as it likes.
	k.agent = conn
	context.AfterFunc(ctx, k.Close)
	signers, err := agent.NewClient(conn).Signers()
	for _, signer := range signers {
		// A certificate's own key is listed beside it.
		if public, err := ssh.ParsePublicKey(signer.PublicKey().Marshal()); err == nil && sshkey.Check(public) == nil {
			k.inAgent = append(k.inAgent, signer)
		}
	}
	return err
}

func defaultFiles() (files []string) {
	home, err := os.UserHomeDir()
	for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
		if _, statErr := os.Stat(filepath.Join(home, ".ssh", name)); err == nil && statErr == nil {
			files = append(files, filepath.Join(home, ".ssh", name))
		}
	}
	return files
}

func (k *Keys) agentsKey(public ssh.PublicKey) ssh.Signer {
	for _, signer := range k.inAgent {
		if public != nil && bytes.Equal(signer.PublicKey().Marshal(), public.Marshal()) {
			return signer
		}
	}
	return nil
}

// fromFile takes a public key, or a private one with a passphrase, as naming one of the agent's.
func (k *Keys) fromFile(path string) (ssh.Signer, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	if public, err := sshkey.Parse(string(text)); err == nil {
		if signer := k.agentsKey(public.PublicKey); signer != nil {
			return signer, nil
		}
		return nil, fmt.Errorf("%s is a public key, and ssh-agent does not have its private one", path)
	} else if !sshkey.LooksPrivate(string(text)) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	signer, err := ssh.ParsePrivateKey(text)
	if locked := (*ssh.PassphraseMissingError)(nil); errors.As(err, &locked) {
		if signer := k.agentsKey(locked.PublicKey); signer != nil {
			return signer, nil
		}
		if signer, err = k.unlock(path, text); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, fmt.Errorf("%s is no private key that can be used from a file; "+
			"for a security key, use ssh-add and name its .pub file", path)
	}
	if err := sshkey.Check(signer.PublicKey()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return signer, nil
}

func (k *Keys) unlock(path string, text []byte) (ssh.Signer, error) {
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return nil, fmt.Errorf("%s has a passphrase, and there is no terminal to ask for it; give it to ssh-agent with ssh-add", path)
	}
	_, _ = fmt.Fprintf(k.prompts, "Passphrase for %q: ", path)
	passphrase, err := term.ReadPassword(stdin)
	_, _ = fmt.Fprintln(k.prompts)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKeyWithPassphrase(text, passphrase)
	if err != nil {
		return nil, fmt.Errorf("%s: the passphrase is wrong", path)
	}
	return signer, nil
}
