package selector

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestInDoubtARuleBindsAndABindingGivesNothing(t *testing.T) {
	prod, dev := &Labels{OfNamespace: func(name string) (map[string]string, bool) {
		return map[string]string{"tier": name}, name != "unknown"
	}}, &Labels{}
	prod.SetCluster(map[string]string{"env": "prod"})
	dev.SetCluster(map[string]string{"env": "dev"})
	inProd, inPCI := metav1.SetAsLabelSelector(prod.OfCluster()), metav1.SetAsLabelSelector(map[string]string{"tier": "pci"})
	broken := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "env", Operator: "Is"}}}
	for name, c := range map[string]struct {
		pair         Pair
		labels       *Labels
		namespace    string
		binds, opens bool
	}{
		"both match":                     {Compile(inProd, inPCI), prod, "pci", true, true},
		"another cluster":                {Compile(inProd, nil), dev, "pci", false, false},
		"another namespace":              {Compile(inProd, inPCI), prod, "shop", false, false},
		"a namespace that is not known":  {Compile(inProd, inPCI), prod, "unknown", true, false},
		"no mirror of the namespaces":    {Compile(nil, inPCI), dev, "shop", true, false},
		"a cluster's labels not yet set": {Compile(inProd, nil), &Labels{}, "pci", true, false},
		"a selector that cannot be read": {Compile(broken, nil), dev, "pci", true, false},
		"the own API":                    {Compile(&metav1.LabelSelector{}, nil), nil, "pci", false, false},
		"the own API, with no selector":  {Pair{}, nil, "pci", true, false},
	} {
		binds := c.pair.BindsCluster(c.labels) && c.pair.BindsNamespace(c.labels, c.namespace)
		opens := c.pair.OpensCluster(c.labels) && c.pair.OpensNamespace(c.labels, c.namespace)
		if binds != c.binds || opens != c.opens {
			t.Errorf("%s: binds %t, opens %t", name, binds, opens)
		}
	}
}
