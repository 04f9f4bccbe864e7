package pkiplan

import (
	"context"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/folderlock"
)

// Lock claims the folders that a completed declaration has on this host. Two plans that are made
// and applied at once could leave one's key with the other's certificate.
func Lock(ctx context.Context, s *Spec, options Options) (unlock func(), _ error) {
	var folders []string
	for _, place := range s.places() {
		if options.onThisHost(place) {
			folders = append(folders, place.Dir)
		}
	}
	return folderlock.LockTrees(ctx, time.Minute, folders...)
}

func (s *Spec) places() (places []Place) {
	for _, a := range s.Authorities {
		places = slices.Concat(places, []Place{a.Place}, a.Copies)
	}
	for _, server := range s.Servers {
		places = append(places, server.Place)
	}
	for _, client := range s.Clients {
		places = append(places, client.Place)
	}
	return places
}
