package client

import (
	"context"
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
func (c *Client) ConsoleLink(ctx context.Context) (ConsoleLink, error) {
	return fetchJSON[ConsoleLink](ctx, c.rest.Post().AbsPath(routes.ConsoleLink))
}
