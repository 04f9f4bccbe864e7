package escalation

import (
	"errors"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

const (
	// maxWork bounds one comparison, in bytes of sets, to about a tenth of a second. Two roles of 2,000 rules take a fifth of it.
	maxWork = 100_000_000
	// maxCases bounds its memory.
	maxCases = 10_000
)

// ErrTooComplex is why rules cannot be compared. They must then count as not covered.
var ErrTooComplex = errors.New("the rules are too many and too varied to compare")

// Uncovered returns a part of the wanted rules that the held ones do not allow, or nil if they allow all. It agrees with
// Kubernetes' validation.Covers, which multiplies each rule out into single permissions. This takes together all the
// verbs, groups, resources or names that the same held rules allow, so it takes time by the rules' length.
func Uncovered(held, wanted []rbacv1.PolicyRule) (*rbacv1.PolicyRule, error) {
	return newComparison(held).uncovered(wanted)
}

// ruleSet has a bit for each held rule.
type ruleSet string

// column is one of a rule's lists.
type column int

const (
	verbs column = iota
	groups
	resources
	names
	urls
	// urlPrefixes is the URLs that end in "*", without it.
	urlPrefixes
	// unnamed has the rules without names, under the empty string.
	unnamed
)

type entry struct {
	column
	value string
}

type comparison struct {
	// listing has the held rules that list an entry.
	listing       map[entry][]int
	prefixLengths []int
	setBytes      int
	work          int
}

func newComparison(held []rbacv1.PolicyRule) *comparison {
	c := &comparison{listing: map[entry][]int{}, setBytes: len(held)/8 + 1}
	for i, rule := range held {
		lists := [unnamed + 1][]string{
			verbs: rule.Verbs, groups: rule.APIGroups, resources: rule.Resources, names: rule.ResourceNames, urls: rule.NonResourceURLs,
		}
		if len(rule.ResourceNames) == 0 {
			lists[unnamed] = []string{""}
		}
		for _, url := range rule.NonResourceURLs {
			if prefix := strings.TrimRight(url, "*"); prefix != url {
				lists[urlPrefixes], c.prefixLengths = append(lists[urlPrefixes], prefix), append(c.prefixLengths, len(prefix))
			}
		}
		for at, values := range lists {
			for _, value := range values {
				c.listing[entry{column(at), value}] = append(c.listing[entry{column(at), value}], i)
			}
		}
	}
	slices.Sort(c.prefixLengths)
	c.prefixLengths = slices.Compact(c.prefixLengths)
	return c
}

// allowing returns the held rules that allow one value of a list.
func (c *comparison) allowing(at column, value string) ruleSet {
	entries := []entry{{at, value}, {at, "*"}}
	switch at {
	case resources:
		if _, subresource, found := strings.Cut(value, "/"); found {
			entries = append(entries, entry{at, "*/" + subresource})
		}
	case names:
		entries[1] = entry{unnamed, ""} // Among names, "*" is no wildcard.
	case urls:
		for _, length := range c.prefixLengths {
			if length <= len(value) {
				entries, c.work = append(entries, entry{urlPrefixes, value[:length]}), c.work+length
			}
		}
	}
	set := make([]byte, c.setBytes)
	for _, e := range entries {
		c.work += len(c.listing[e])
		for _, i := range c.listing[e] {
			set[i/8] |= 1 << (i % 8)
		}
	}
	c.work += c.setBytes
	return ruleSet(set)
}

// permission has one value of each list that it has so far, and the held rules that allow all of those.
type permission struct {
	values  [unnamed + 1]string
	allowed ruleSet
}

func (c *comparison) uncovered(wanted []rbacv1.PolicyRule) (*rbacv1.PolicyRule, error) {
	for _, rule := range wanted {
		lists := [unnamed + 1][]string{
			verbs: rule.Verbs, groups: rule.APIGroups, resources: rule.Resources, names: rule.ResourceNames, urls: rule.NonResourceURLs,
			unnamed: {""},
		}
		byName := unnamed
		if len(rule.ResourceNames) > 0 {
			byName = names
		}
		for _, columns := range [][]column{{verbs, groups, resources, byName}, {verbs, urls, unnamed}} {
			p, err := c.firstRefused(lists, columns)
			if err != nil {
				return nil, err
			} else if p != nil {
				return p.rule(columns), nil
			}
		}
	}
	return nil, nil
}

// firstRefused goes through some lists in turn, and keeps one permission for each set of rules that is left.
func (c *comparison) firstRefused(lists [unnamed + 1][]string, columns []column) (*permission, error) {
	if slices.ContainsFunc(columns, func(at column) bool { return len(lists[at]) == 0 }) {
		return nil, nil
	}
	cases := []permission{{allowed: ruleSet(strings.Repeat("\xff", c.setBytes))}}
	for _, at := range columns {
		var next []permission
		seenValues, seenCases := map[ruleSet]bool{}, map[ruleSet]bool{}
		for _, value := range lists[at] {
			allowing := c.allowing(at, value)
			if c.work > maxWork || len(next)+len(seenValues) > maxCases {
				return nil, ErrTooComplex
			} else if seenValues[allowing] {
				continue
			}
			seenValues[allowing] = true
			for _, p := range cases {
				p.values[at], p.allowed = value, intersect(p.allowed, allowing)
				c.work += c.setBytes + 64
				if !seenCases[p.allowed] {
					seenCases[p.allowed], next = true, append(next, p)
				}
			}
		}
		cases = next
	}
	for _, p := range cases {
		if strings.Trim(string(p.allowed), "\x00") == "" {
			return &p, nil
		}
	}
	return nil, nil
}

func intersect(a, b ruleSet) ruleSet {
	both := []byte(a)
	for i := range both {
		both[i] &= b[i]
	}
	return ruleSet(both)
}

func (p *permission) rule(columns []column) *rbacv1.PolicyRule {
	var lists [unnamed + 1][]string
	for _, at := range columns {
		lists[at] = []string{p.values[at]}
	}
	return &rbacv1.PolicyRule{
		Verbs: lists[verbs], APIGroups: lists[groups], Resources: lists[resources],
		ResourceNames: lists[names], NonResourceURLs: lists[urls],
	}
}
