package enroll

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
	jsonyaml "sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

const onlyCluster = "default"

// configFile is the gateway's configuration, edited as a tree so that its comments and its order stay.
type configFile struct {
	path, folder string
	text         []byte
	// written is what the file says, without defaults.
	written        *config.Config
	document, root *yaml.Node
}

func readConfigFile(path string) (*configFile, error) {
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	f := &configFile{path: path, text: text}
	if f.folder, err = filepath.Abs(filepath.Dir(path)); err != nil {
		return nil, err
	}
	if info, err := os.Stat(f.folder); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("there is no folder %s for the configuration; make it first", f.folder)
	}
	if f.written, err = config.AsWritten(path, text); err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if json.Valid(text) {
		var compact bytes.Buffer
		_ = json.Compact(&compact, text) // It is valid; YAML would refuse its tabs.
		text = compact.Bytes()
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); f.root == nil; {
		f.document = &yaml.Node{}
		switch err := decoder.Decode(f.document); {
		case errors.Is(err, io.EOF):
			f.root = &yaml.Node{Kind: yaml.MappingNode, HeadComment: string(bytes.TrimSpace(bytes.ReplaceAll(text, []byte("---\n"), nil)))}
			f.document = f.root
			set(f.root, "apiVersion", scalar("gatehouse.auth/v1"))
			set(f.root, "kind", scalar("GatewayConfiguration"))
			if f.text == nil {
				set(f.root, "history", &yaml.Node{Kind: yaml.MappingNode})
				set(get(f.root, "history"), "enabled", &yaml.Node{Kind: yaml.ScalarNode, Value: "true"})
			}
		case err != nil:
			return nil, config.Report(path, err)
		case len(f.document.Content) == 1 && f.document.Content[0].Kind == yaml.MappingNode:
			f.root = f.document.Content[0]
		}
	}
	return f, nil
}

func (f *configFile) names() (names []string) {
	for _, c := range f.written.Clusters {
		names = append(names, cmp.Or(c.Name, onlyCluster))
	}
	return names
}

// choose returns the named cluster, or else the only one.
func (f *configFile) choose(named string) (string, error) {
	names := f.names()
	if named == "" && len(names) > 1 {
		return "", fmt.Errorf("%s has the clusters %q; choose one, or name a new one, with --cluster", f.path, names)
	}
	return cmp.Or(append([]string{named}, append(names, onlyCluster)...)...), nil
}

// kubeconfigOf is empty if the cluster has none.
func (f *configFile) kubeconfigOf(cluster string) string {
	at := slices.Index(f.names(), cluster)
	if at < 0 {
		return ""
	}
	path := f.written.Clusters[at].Kubeconfig
	if path == "" || filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(f.folder, path)
}

// with returns the file's text with a cluster that uses a kubeconfig beside it.
func (f *configFile) with(cluster, kubeconfig string) ([]byte, error) {
	if f.kubeconfigOf(cluster) == kubeconfig {
		return f.text, nil
	}
	names, list := f.names(), get(f.root, "clusters")
	if len(names) == 0 {
		list = &yaml.Node{Kind: yaml.SequenceNode}
		set(f.root, "clusters", list)
	}
	if list == nil || len(list.Content) != len(names) ||
		slices.ContainsFunc(list.Content, func(n *yaml.Node) bool { return n.Kind != yaml.MappingNode }) {
		return nil, fmt.Errorf("%s: clusters must be a plain list of clusters to be edited", f.path)
	}
	at := slices.Index(names, cluster)
	if at < 0 {
		if len(names) == 1 {
			// What was implied by being alone must hold beside another.
			set(list.Content[0], "name", scalar(names[0]))
			set(f.root, "defaultCluster", scalar(cmp.Or(f.written.DefaultCluster, names[0])))
		}
		at, list.Content = len(names), append(list.Content, &yaml.Node{Kind: yaml.MappingNode})
		set(list.Content[at], "name", scalar(cluster))
	}
	set(list.Content[at], "kubeconfig", scalar(filepath.Base(kubeconfig)))
	remove(list.Content[at], "inCluster")
	remove(list.Content[at], "serviceAccountDir")
	return f.encode()
}

// entry is what a cluster had in the file before it was enrolled.
type entry struct {
	Absent            bool   `json:"absent,omitempty"`
	Kubeconfig        string `json:"kubeconfig,omitempty"`
	InCluster         bool   `json:"inCluster,omitempty"`
	ServiceAccountDir string `json:"serviceAccountDir,omitempty"`
}

func (f *configFile) entryOf(cluster string) entry {
	at := slices.Index(f.names(), cluster)
	if at < 0 {
		return entry{Absent: true}
	}
	c := f.written.Clusters[at]
	return entry{false, c.Kubeconfig, c.InCluster, c.ServiceAccountDir}
}

// without returns the text with a cluster's credential as it was before. An entry that enrolling
// added goes, unless it has gained settings or something refers to it.
func (f *configFile) without(cluster, kubeconfig string, before entry) ([]byte, error) {
	at, list := slices.Index(f.names(), cluster), get(f.root, "clusters")
	if f.kubeconfigOf(cluster) != kubeconfig || list == nil || len(list.Content) <= at {
		return f.text, nil
	}
	switch node := list.Content[at]; {
	case before.Kubeconfig != "":
		set(node, "kubeconfig", scalar(before.Kubeconfig))
		return f.encode()
	case before.InCluster:
		remove(node, "kubeconfig")
		set(node, "inCluster", &yaml.Node{Kind: yaml.ScalarNode, Value: "true"})
		if before.ServiceAccountDir != "" {
			set(node, "serviceAccountDir", scalar(before.ServiceAccountDir))
		}
		return f.encode()
	case !before.Absent || len(node.Content) > 4:
		return f.text, nil
	}
	list.Content = slices.Delete(list.Content, at, at+1)
	text, err := f.encode()
	// Requests that name no cluster must not pass to the one that is left.
	if _, invalid := config.Parse(f.path, text, config.Flags{}); invalid != nil ||
		len(list.Content) == 1 && f.written.DefaultCluster == "" {
		return f.text, nil //nolint:nilerr // The entry is needed.
	}
	return text, err
}

func (f *configFile) encode() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := errors.Join(encoder.Encode(f.document), encoder.Close()); err != nil {
		return nil, err
	}
	if json.Valid(f.text) || f.text == nil && filepath.Ext(f.path) == ".json" {
		compact, err := jsonyaml.YAMLToJSON(out.Bytes())
		out.Reset()
		if err != nil || json.Indent(&out, append(compact, '\n'), "", "  ") != nil {
			return nil, fmt.Errorf("%s cannot be written as JSON again", f.path)
		}
	}
	if bytes.Contains(f.text, []byte("\r\n")) {
		return bytes.ReplaceAll(out.Bytes(), []byte("\n"), []byte("\r\n")), nil
	}
	return out.Bytes(), nil
}

func (f *configFile) differs(text []byte) bool { return !bytes.Equal(f.text, text) }

// write keeps the file's mode, and a symbolic link to it.
func (f *configFile) write(text []byte) error {
	// An editor takes no lock.
	if now, _ := textfile.Read(f.path); f.differs(now) {
		return errors.New("something else has changed it since this run read it")
	}
	path, mode := atomicfile.Target(f.path), fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return atomicfile.Write(path, text, mode)
}

// scalar quotes what the configuration's reader, which speaks YAML 1.1, would take for a boolean.
func scalar(text string) *yaml.Node {
	node := &yaml.Node{}
	_ = node.Encode(text) // A string cannot fail.
	return node
}

// indexOf returns where a key stands among a mapping's alternating keys and values.
func indexOf(mapping *yaml.Node, key string) int {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func get(mapping *yaml.Node, key string) *yaml.Node {
	if at := indexOf(mapping, key); at >= 0 {
		return mapping.Content[at+1]
	}
	return nil
}

func set(mapping *yaml.Node, key string, value *yaml.Node) {
	at := indexOf(mapping, key)
	if at < 0 {
		mapping.Content = append(mapping.Content, scalar(key), value)
		return
	}
	comment := &value.LineComment
	if value.Kind != yaml.ScalarNode {
		comment = &mapping.Content[at].LineComment
	}
	*comment = cmp.Or(mapping.Content[at+1].LineComment, *comment)
	mapping.Content[at+1] = value
}

func remove(mapping *yaml.Node, key string) {
	if at := indexOf(mapping, key); at >= 0 {
		mapping.Content = slices.Delete(mapping.Content, at, at+2)
	}
}
