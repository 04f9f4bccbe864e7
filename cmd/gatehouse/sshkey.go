package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/openstack"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

func sshKeyCommand() *cobra.Command {
	return group("sshkey", "Manage the public keys that users log in with",
		sshKeyAddCommand(), userListCommand("SSH keys", client.SSHKeys), sshKeyDeleteCommand(),
		group("publish", "Put keys where they open machines", publishOpenStackCommand()))
}

func sshKeyAddCommand() *cobra.Command {
	var user, name string
	cmd := &cobra.Command{
		Use: "add FILE", Short: "Add the public keys of a file, and print their names", Args: arguments(1),
		Long: "Add the public keys of a file, or with \"-\" of stdin, and print their names. It needs the verb issue on the user,\n" +
			"as an administrator has, or the user's own fresh single sign-on. Adding a key again changes nothing.",
	}
	cmd.Flags().Var(nameFlag{&user}, "user", "whom the key logs in as (default you)")
	cmd.Flags().Var(nameFlag{&name}, "name", "the key's name, such as alice:laptop (default the user's and a hash)")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		keys, err := readPublicKeys(cmd, args[0])
		if err != nil {
			return err
		}
		if name != "" && len(keys) > 1 {
			return fmt.Errorf("%s holds %d keys, and --name names one", args[0], len(keys))
		}
		for _, key := range keys {
			record, already, err := gateway.AddSSHKey(cmd.Context(), name, user, key)
			if apierrors.IsNotFound(err) {
				err = fmt.Errorf("%w; a key is a User's, so name one with --user, or make it with `gatehouse user add`", err)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			remark(cmd, "Key %s (%s) of user %q %s.", key.Fingerprint(), key.MD5(), record.Spec.User,
				map[bool]string{false: "added", true: "was there already; nothing changed"}[already])
			if err := emit(cmd, []byte(record.Name+"\n")); err != nil {
				return err
			}
		}
		return nil
	})
}

func readPublicKeys(cmd *cobra.Command, path string) ([]sshkey.Key, error) {
	var text []byte
	var err error
	if path == "-" {
		path = "stdin"
		text, err = textfile.ReadFrom(cmd.InOrStdin())
	} else if text, err = textfile.Read(path); errors.As(err, new(*fs.PathError)) && (len(path) > 255 || strings.Contains(path, "AAAA")) {
		return nil, errors.New(`that is no file; give a file's name, or "-" and the key on stdin`)
	}
	if err != nil {
		return nil, err
	}
	keys, err := sshkey.ParseAll(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return keys, nil
}

func sshKeyDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME|FINGERPRINT", Short: "Delete a key, and revoke the tokens of its logins", Args: arguments(1)}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		found, err := gateway.FindSSHKeys(cmd.Context(), args, nil)
		if err == nil {
			err = gateway.DeleteSSHKey(cmd.Context(), &found[0])
		}
		if err == nil {
			remark(cmd, "Key %s of user %q deleted, and its tokens revoked. Where it has been published, it stays.",
				found[0].Name, found[0].Spec.User)
		}
		return err
	})
}

func publishOpenStackCommand() *cobra.Command {
	var users []string
	var cloud, region string
	var dryRun bool
	cmd := &cobra.Command{
		Use: "openstack [NAME|FINGERPRINT]...", Short: "Reconcile keys into Nova key pairs",
		Long: "Make sure that keys are key pairs of the OpenStack user of clouds.yaml or the OS_ variables. In their names\n" +
			"\".\" becomes \"-\" and \":\" becomes \"_\". A key pair that holds another key is an error, and is never overwritten.",
	}
	cmd.Flags().StringArrayVar(&users, "user", nil, "all keys of this `USER`; repeat it for more")
	cmd.Flags().Var(nameFlag{&cloud}, "cloud", "the cloud in clouds.yaml (default $OS_CLOUD, else the other OS_ variables)")
	cmd.Flags().Var(nameFlag{&region}, "region", "the region (default the cloud's)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan, and change nothing")
	format := addChoice(cmd, "output", "o", "the format", "text", "json", "yaml")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		if len(args)+len(users) == 0 {
			return errors.New("choose the keys by name or fingerprint, or with --user")
		}
		keys, err := gateway.FindSSHKeys(cmd.Context(), args, users)
		if err == nil {
			err = gateway.CheckOwners(cmd.Context(), keys)
		}
		if err != nil {
			return err
		}
		compute, err := openstack.Connect(cmd.Context(), cloud, region)
		if err != nil {
			return err
		}
		remark(cmd, "Nova is at %s.", compute.Endpoint)
		plan, err := openstack.Plan(cmd.Context(), compute, keys)
		if err != nil {
			return fmt.Errorf("nothing was published:\n%w", err)
		}
		return applyAndPrint(cmd, plan, !dryRun, format.value)
	})
}
