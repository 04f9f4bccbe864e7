package etcd

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// checkVersions fails for a member of an external etcd that is too old. One that does not tell passes.
func (c *Client) checkVersions(ctx context.Context) (faults error) {
	if c.embedded != nil {
		return nil
	}
	for _, endpoint := range c.Endpoints() {
		ctx, cancel := context.WithTimeout(ctx, memberGrace)
		status, err := c.Status(ctx, endpoint)
		cancel()
		if err == nil && hasFaultyProgress(status.Version) {
			faults = errors.Join(faults, fmt.Errorf("etcd at %s is %s, whose watch can report progress before its events, "+
				"so a revocation can be missed; upgrade it to 3.5.13 or later, or at least to 3.4.31", endpoint, status.Version))
		}
	}
	return faults
}

func hasFaultyProgress(release string) bool {
	v, err := version.ParseGeneric(release)
	return err == nil && (v.LessThan(version.MustParseGeneric("3.4.31")) ||
		v.AtLeast(version.MustParseGeneric("3.5.0")) && v.LessThan(version.MustParseGeneric("3.5.13")))
}
