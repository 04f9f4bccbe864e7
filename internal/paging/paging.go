// Package paging sizes the pages of a list of the own API.
//
// It trusts a page's count of what remains for speed alone. For each page etcd counts all the keys
// that remain, and holds up writes meanwhile, so a long list in short pages costs the square of its length.
package paging

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxLimit keeps a page of the largest tokens to 40 MiB.
const minLimit, maxLimit = 500, 5000

// Limit is the limit of the page after another, which for the first is empty.
func Limit(before metav1.ListInterface) string {
	limit := int64(minLimit)
	if remaining := before.GetRemainingItemCount(); remaining != nil {
		limit = min(max(minLimit, *remaining/20), maxLimit)
	}
	return strconv.FormatInt(limit, 10)
}
