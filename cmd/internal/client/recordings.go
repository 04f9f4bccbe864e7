package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Recordings is those of a user, or with no name all that the caller may see.
func Recordings(user string) Collection { return byField("recordings", "status.session.user", user) }

// Recording describes one.
func (c *Client) Recording(ctx context.Context, name string) (*v1.Recording, error) {
	recording := &v1.Recording{}
	return recording, do(ctx, c.rest.Get().Resource("recordings").Name(name), recording)
}

// Cast copies a recording's asciicast, which may take as long as etcd keeps its history.
func (c *Client) Cast(ctx context.Context, name string, to io.Writer) error {
	untimed, err := c.untimed()
	if err != nil {
		return err
	}
	body, err := untimed.Get().Resource("recordings").Name(name).SubResource("cast").Stream(ctx)
	if err != nil {
		return withoutURL(err)
	}
	defer func() { _ = body.Close() }()
	if _, err = io.Copy(to, body); errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the gateway broke off the recording %q; its log has the cause", name)
	}
	return err
}
