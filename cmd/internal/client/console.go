package client

import (
	"context"
	"encoding/json"
	"time"

	"github.com/gatehouse/gatehouse/internal/routes"
)

// ConsoleLink signs a browser in to the console, once.
type ConsoleLink struct {
	URL       string    `json:"url"`
	User      string    `json:"user"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// ConsoleLink asks for one that stands for the client's own credential.
func (c *Client) ConsoleLink(ctx context.Context) (link ConsoleLink, _ error) {
	reply := c.rest.Post().AbsPath(routes.ConsoleLink).Do(ctx)
	if err := reply.Error(); err != nil {
		return link, withoutURL(err)
	}
	text, err := reply.Raw()
	if err == nil {
		err = json.Unmarshal(text, &link)
	}
	return link, err
}
