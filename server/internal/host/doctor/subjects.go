package doctor

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// directory knows who can call: the stored users, and the names that the configured sources can give.
// It does not count on a cluster's own tokens for other names than Kubernetes', since most give none.
type directory struct {
	config *config.Config
	// users reads the store once, and only if the configuration leaves a doubt.
	users func() ([]*v1.User, error)
}

func (d *directory) checkSubjects(r *rule, held []*access.Policy) iter.Seq[problem] {
	return func(yield func(problem) bool) {
		subjects, except := policycache.SubjectsOf("", r.subjects), policycache.SubjectsOf("", r.except)
		if len(subjects) == 0 {
			subjects = []policycache.Subject{{Group: true, Name: user.AllAuthenticated}}
		}
		exempt := func(u *user.DefaultInfo) bool {
			return r.kind == denyRule && identity.Privileged(u) ||
				slices.ContainsFunc(except, func(s policycache.Subject) bool { return s.Is(u.Name, u.Groups) })
		}
		onCluster := slices.ContainsFunc(held, func(p *access.Policy) bool { return p.Target.Cluster != routes.OwnAPIName })
		for i, subject := range slices.Concat(subjects, except) {
			isException := i >= len(subjects)
			callers, unknown, err := d.callersIn(subject, onCluster)
			var p problem
			switch {
			case err != nil:
				yield(problem{"its subjects could not be checked: " + err.Error(), "run `gatehouse doctor`"})
				return
			case len(callers) == 0 && isException:
				p = problem{fmt.Sprintf("the exception for %s exempts nobody: %s", describe(subject), unknown.detail), unknown.cure}
			case len(callers) == 0:
				p = problem{fmt.Sprintf("%s matches nobody: %s", describe(subject), unknown.detail), unknown.cure}
			case isException || slices.ContainsFunc(callers, func(u *user.DefaultInfo) bool { return !exempt(u) }):
				continue
			default:
				p = problem{describe(subject) + " matches only callers who are exempt", "narrow the exceptions, or name another subject"}
			}
			if !yield(p) {
				return
			}
		}
	}
}

func describe(s policycache.Subject) string {
	if s.Group {
		return fmt.Sprintf("the group %q", s.Name)
	}
	return fmt.Sprintf("the user %q", s.Name)
}

// callersIn returns those whom a subject is known to stand for, and if there are none, why. Where a source can
// give the subject to anyone, that is one caller with no other group.
func (d *directory) callersIn(s policycache.Subject, onCluster bool) (callers []*user.DefaultInfo, unknown problem, _ error) {
	stranger := &user.DefaultInfo{Name: s.Name, Groups: []string{user.AllAuthenticated}}
	if s.Group {
		stranger = &user.DefaultInfo{Groups: []string{s.Name, user.AllAuthenticated}}
	}
	if identity.CheckName(s.Name) != nil {
		if why := d.checkReserved(s, onCluster); why != (problem{}) {
			return nil, why, nil
		}
		return []*user.DefaultInfo{withImpliedGroups(s, stranger)}, problem{}, nil
	}
	prefixes, open := d.sourcesOf(s)
	prefixed := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s.Name, prefix) })
	if prefixed && s.Group {
		return []*user.DefaultInfo{stranger}, problem{}, nil
	}
	callers, similar, err := d.storedIn(s, prefixes)
	switch {
	case err != nil:
		return nil, problem{}, err
	// A stored user has the stored groups. A name that only resembles a stored one is more likely a slip than a stranger's.
	case len(callers) > 0 && (!s.Group || !open):
		return callers, problem{}, nil
	case len(callers) > 0, prefixed, open && similar == "":
		return []*user.DefaultInfo{stranger}, problem{}, nil
	}
	unknown = problem{"no User has that name so far", "check its spelling, or add the user"}
	if s.Group {
		unknown = problem{"no User is in it so far", "check its spelling, or put a user into it"}
	}
	if len(prefixes) > 0 && !open {
		unknown.detail += fmt.Sprintf(", and an issuer's names begin with one of %q", prefixes)
		similar = cmp.Or(similar, prefixes[0]+s.Name)
	}
	if similar != "" {
		unknown.cure = fmt.Sprintf("you may mean %q", similar)
	}
	return nil, unknown, nil
}

// storedIn returns the stored users in a subject, and a stored name that differs from it only in case or by a prefix.
func (d *directory) storedIn(s policycache.Subject, prefixes []string) (callers []*user.DefaultInfo, similar string, _ error) {
	users, err := d.users()
	for _, u := range users {
		names := []string{u.Name}
		if s.Group {
			names = identity.WithLookalikes(u.AllGroups())
		}
		for _, name := range names {
			if name == s.Name {
				groups := append(slices.Clip(u.AllGroups()), user.AllAuthenticated)
				callers = append(callers, &user.DefaultInfo{Name: u.Name, Groups: groups})
			} else if strings.EqualFold(name, s.Name) || slices.ContainsFunc(prefixes, func(p string) bool { return name == p+s.Name }) {
				similar = name
			}
		}
	}
	return callers, similar, err
}

// sourcesOf returns the prefixes of the issuers' names of a subject's kind. open is set if some source can give the
// subject's name without one.
func (d *directory) sourcesOf(s policycache.Subject) (prefixes []string, open bool) {
	c := d.config
	open = len(c.Authentication.ClientCAFiles) > 0 ||
		slices.ContainsFunc(c.Clusters, func(cluster config.Cluster) bool { return len(cluster.ClientCAFiles) > 0 }) ||
		!s.Group && slices.ContainsFunc(c.Login.Workloads, func(w config.Workload) bool { return w.User == s.Name })
	add := func(username, groups apiserverv1.PrefixedClaimOrExpression) {
		mapping := username
		if s.Group {
			mapping = groups
		}
		switch prefix := ptr.Deref(mapping.Prefix, ""); {
		case mapping.Claim == "":
			open = open || mapping.Expression != ""
		case prefix != "":
			prefixes = append(prefixes, prefix)
		default:
			open = open || mapping.Claim != "email" || strings.Contains(s.Name, "@")
		}
	}
	if provider := c.Login.Provider; provider != nil {
		add(provider.ClaimMappings.Username, provider.ClaimMappings.Groups)
	}
	for _, issuer := range c.Authentication.JWT {
		add(issuer.ClaimMappings.Username, issuer.ClaimMappings.Groups)
	}
	return prefixes, open
}

// checkReserved says why nobody has a name that is reserved for Kubernetes or the gateway, if that is so.
func (d *directory) checkReserved(s policycache.Subject, onCluster bool) problem {
	_, _, notAccount := serviceaccount.SplitUsername(s.Name)
	isGroup := slices.ContainsFunc([]string{
		user.AllAuthenticated, user.AllUnauthenticated, user.SystemPrivilegedGroup, user.NodesGroup, user.MonitoringGroup,
		serviceaccount.AllServiceAccountsGroup, "system:bootstrappers", "system:cluster-admins", "system:cluster-readers",
	}, func(group string) bool { return strings.HasPrefix(s.Name+":", group+":") })
	switch {
	case s.Group && (strings.HasPrefix(s.Name, grant.GroupPrefix) || identity.IsEscaped(s.Name) || identity.IsAgentGroup(s.Name)):
	case !identity.IsSystem(s.Name):
		return problem{"no user or group can have that name", "name a user or a group, and not a role"}
	case s.Group && !isGroup:
		return problem{"Kubernetes has no such group", "check its spelling and its kind"}
	case !s.Group && isGroup:
		return problem{"that is a group's name", "give it the kind Group"}
	case !s.Group && notAccount != nil && strings.HasPrefix(s.Name, serviceaccount.ServiceAccountUsernamePrefix):
		return problem{"it names no service account", "write " + serviceaccount.ServiceAccountUsernamePrefix + "NAMESPACE:NAME"}
	case !d.config.Authentication.Anonymous.Enabled && (s.Name == user.Anonymous || s.Name == user.AllUnauthenticated):
		return problem{"anonymous access is turned off", "take it out"}
	case !onCluster && (notAccount == nil || strings.HasPrefix(s.Name, serviceaccount.AllServiceAccountsGroup)):
		return problem{"a service account's token counts only on its own cluster", "name that cluster under clusters"}
	}
	return problem{}
}

// withImpliedGroups completes a caller who has a reserved name.
func withImpliedGroups(s policycache.Subject, u *user.DefaultInfo) *user.DefaultInfo {
	switch namespace, _, notAccount := serviceaccount.SplitUsername(s.Name); {
	case s.Name == user.Anonymous, s.Name == user.AllUnauthenticated:
		return &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}
	case s.Name == identity.Admin:
		u.Groups = append(u.Groups, user.SystemPrivilegedGroup)
	case notAccount == nil:
		u.Groups = append(u.Groups, serviceaccount.MakeGroupNames(namespace)...)
	case strings.HasPrefix(s.Name, serviceaccount.ServiceAccountGroupPrefix):
		u.Groups = append(u.Groups, serviceaccount.AllServiceAccountsGroup)
	case strings.HasPrefix(s.Name, "system:node:"):
		u.Groups = append(u.Groups, user.NodesGroup)
	}
	return u
}
