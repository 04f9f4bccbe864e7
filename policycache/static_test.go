package policycache

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func TestACopyWithChangesEqualsACacheOfTheChangedObjects(t *testing.T) {
	for seed := range uint64(200) {
		random, state := rand.New(rand.NewPCG(seed, 1)), map[[2]any]runtime.Object{}
		draw := func(count int, keep bool) (objects []runtime.Object) {
			for range count {
				feed := random.IntN(4)
				name, object := randomObject(random, feed)
				objects = append(objects, object.(runtime.Object))
				state[[2]any{feed, name}] = object.(runtime.Object)
				if !keep {
					delete(state, [2]any{feed, name})
				}
			}
			return objects
		}
		original, err := FromObjects(draw(30, true)...)
		if err != nil {
			t.Fatal(err)
		}
		before := answers(original)
		changed, copyErr := original.CopyWith(draw(6, true), draw(6, false))
		want, err := FromObjects(slices.Collect(maps.Values(state))...)
		if err := errors.Join(copyErr, err); err != nil || changed.Err() != nil {
			t.Fatal(err, changed.Err())
		}
		if got := answers(changed); len(before) == 0 || !slices.Equal(got, answers(want)) {
			t.Fatalf("seed %d: got %q\nwant %q", seed, got, answers(want))
		}
		if !slices.Equal(before, answers(original)) {
			t.Fatalf("seed %d: the original has changed", seed)
		}
	}
}

func TestACopyKeepsABindingTiedToItsNamespace(t *testing.T) {
	original, _ := FromObjects()
	stands := true
	original.Stands = func(_, uid string) bool { return stands && uid == "u1" }
	first, _ := original.CopyWith([]runtime.Object{&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "b", Namespace: "a", Annotations: map[string]string{v1.NamespaceUIDAnnotation: "u1"}},
	}}, nil)
	second, _ := first.CopyWith(nil, nil)
	if len(second.AllBindings()) != 1 {
		t.Error("the binding is lost")
	}
	stands = false
	if len(second.AllBindings()) != 0 {
		t.Error("the binding outlasts its namespace")
	}
}

func TestNoCacheIsMadeOfWhatCannotBeTrusted(t *testing.T) {
	if _, err := New(time.Minute).CopyWith(nil, nil); !errors.Is(err, ErrNotSynced) {
		t.Errorf("a copy of a policy that has not been read: %v", err)
	}
	empty, _ := FromObjects()
	for _, object := range []runtime.Object{&metav1.Status{}, &rbacv1.Role{}, &rbacv1.RoleBinding{}} {
		if cache, err := FromObjects(object); err == nil || cache != nil {
			t.Errorf("%T was added", object)
		}
		if cache, err := empty.CopyWith(nil, []runtime.Object{object}); err == nil || cache != nil {
			t.Errorf("%T was deleted", object)
		}
	}
}
