package client

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/paging"
)

// Collection is a resource to list, perhaps narrowed by a field selector or a label selector.
type Collection struct{ resource, selector, labels string }

// byField narrows a resource by a field, unless the value is empty.
func byField(resource, field, value string) Collection {
	if value == "" {
		return Collection{resource: resource}
	}
	return Collection{resource: resource, selector: fields.OneTermEqualSelector(field, value).String()}
}

// List is a whole list, with its items as the gateway sent them.
type List struct {
	metav1.TypeMeta `json:",inline"`
	Items           []json.RawMessage `json:"items"`
}

// pages calls each with the JSON of every page.
func (c *Client) pages(ctx context.Context, collection Collection, accept string, each func([]byte) error) error {
	for before := (&metav1.ListMeta{}); ; {
		request := c.rest.Get().Resource(collection.resource).SetHeader("Accept", accept).
			Param("limit", paging.Limit(before)).Param("continue", before.Continue)
		if collection.selector != "" {
			request.Param("fieldSelector", collection.selector)
		}
		if collection.labels != "" {
			request.Param("labelSelector", collection.labels)
		}
		data, err := fetch(ctx, request)
		if err != nil {
			return err
		}
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
		}
		if err := json.Unmarshal(data, &page); err != nil {
			return err
		}
		if err := each(data); err != nil || page.Metadata.Continue == "" {
			return err
		}
		before = &page.Metadata
	}
}

// List returns a collection's objects.
func (c *Client) List(ctx context.Context, collection Collection) (*List, error) {
	all := &List{Items: []json.RawMessage{}}
	return all, c.pages(ctx, collection, "application/json", func(data []byte) error {
		var page List
		err := json.Unmarshal(data, &page)
		all.TypeMeta, all.Items = page.TypeMeta, append(all.Items, page.Items...)
		return err
	})
}

// Table returns a collection in the columns that kubectl shows.
func (c *Client) Table(ctx context.Context, collection Collection) (*metav1.Table, error) {
	all := &metav1.Table{}
	return all, c.pages(ctx, collection, "application/json;as=Table;g=meta.k8s.io;v=v1", func(data []byte) error {
		var page metav1.Table
		err := json.Unmarshal(data, &page)
		for _, row := range page.Rows {
			if collection.resource == users && len(row.Cells) > 0 {
				row.Cells[0] = identity.UserName(fmt.Sprint(row.Cells[0])) // The commands take the user name.
			}
		}
		all.ColumnDefinitions, all.Rows = page.ColumnDefinitions, append(all.Rows, page.Rows...)
		return err
	})
}
