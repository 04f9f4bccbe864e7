package fleetbinding

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func viewers() *v1.FleetBinding {
	return &v1.FleetBinding{ObjectMeta: metav1.ObjectMeta{Name: "view", UID: "1"}, Spec: v1.FleetBindingSpec{
		Subjects:    []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "dev"}, {Kind: rbacv1.UserKind, Name: "ann"}},
		ClusterRole: "view", ClusterSelector: &metav1.LabelSelector{}, Namespaces: []string{"shop"},
	}}
}

func TestABindingThatAClusterStillHoldsCountsOnlyForTheSameRole(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*v1.FleetBinding)
		same bool
	}{
		"subjects":    {func(b *v1.FleetBinding) { b.Spec.Subjects = nil }, true},
		"namespaces":  {func(b *v1.FleetBinding) { b.Spec.Namespaces = []string{"other"} }, true},
		"role":        {func(b *v1.FleetBinding) { b.Spec.ClusterRole = "edit" }, false},
		"rules":       {func(b *v1.FleetBinding) { b.Spec.Rules = []rbacv1.PolicyRule{{}} }, false},
		"clusterWide": {func(b *v1.FleetBinding) { b.Spec.ClusterWide = true }, false},
		"made anew":   {func(b *v1.FleetBinding) { b.UID = "2" }, false},
	} {
		edited := viewers()
		c.edit(edited)
		if same := newBinding(edited).Group == newBinding(viewers()).Group; same != c.same {
			t.Errorf("%s: the group is the same: %t", name, same)
		}
	}
}

func TestWhomAFleetBindingNames(t *testing.T) {
	var index Index
	index.Set("view", viewers())
	named := func(name string, groups ...string) int {
		return len(index.Naming(&user.DefaultInfo{Name: name, Groups: groups}, func(*Binding) bool { return true }))
	}
	got := [...]int{named("ann", "dev"), named("bob", "dev"), named("dev", "ann"), named("system:serviceaccount:a:b", "dev")}
	if got != [...]int{1, 1, 0, 0} {
		t.Errorf("it names %v", got)
	}
	if affected := index.Set("view", viewers()); affected != nil {
		t.Errorf("a change of the status affects %v", affected)
	}
	if affected := index.Set("view", nil); len(affected) != 2 || named("ann") != 0 {
		t.Errorf("its removal affects %v, and leaves %d", affected, named("ann"))
	}
}
