package kubemerge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	yaml "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	jsonyaml "sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// removals names the entries to take out, by their list: "clusters" or "contexts".
type removals map[string][]string

// rewrite puts entries into a file that is locked, and takes others out. A link stays one, and a file keeps its mode.
func rewrite(file string, entries *clientcmdapi.Config, gone removals) error {
	file, mode := atomicfile.Target(file), fs.FileMode(0o600)
	info, err := os.Stat(file)
	var before []byte
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is no regular file; name another with --kubeconfig", file)
	default:
		if before, err = textfile.Read(file); err != nil {
			return err
		}
		mode = info.Mode().Perm()
	}
	after, err := splice(before, entries, gone)
	if err != nil {
		return fmt.Errorf("%s is left as it was: %w; name another file with --kubeconfig", file, err)
	}
	return atomicfile.Write(file, after, mode)
}

// splice edits the document's tree, since client-go's own writer drops comments and unknown fields.
func splice(text []byte, entries *clientcmdapi.Config, gone removals) ([]byte, error) {
	added, err := clientcmd.Write(*entries)
	if err != nil {
		return nil, err
	}
	crlf := bytes.Contains(text, []byte("\r\n"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	var have, add yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := errors.Join(unlessEOF(decoder.Decode(&have)), yaml.Unmarshal(added, &add)); err != nil {
		return nil, err
	}
	if next := (yaml.Node{}); unlessEOF(decoder.Decode(&next)) != nil || !isNull(&next) {
		return nil, errors.New("it holds several documents")
	}
	// A file that is empty, or all comments, goes on with the new document.
	after := slices.Concat(text, []byte("\n")[:min(1, len(text))], added)
	if !isNull(&have) {
		for key, names := range gone {
			list := field(have.Content[0], key)
			list.Content = slices.DeleteFunc(list.Content,
				func(entry *yaml.Node) bool { return slices.Contains(names, field(entry, "name").Value) })
		}
		if after, err = encode(&have, add.Content[0], json.Valid(text)); err != nil {
			return nil, err
		}
	}
	if err := checkSpliced(text, added, after, gone); err != nil {
		return nil, err
	}
	if crlf {
		after = bytes.ReplaceAll(after, []byte("\n"), []byte("\r\n"))
	}
	return after, nil
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func isNull(document *yaml.Node) bool {
	return len(document.Content) == 0 || document.Content[0].Tag == "!!null"
}

func encode(document, added *yaml.Node, asJSON bool) ([]byte, error) {
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, errors.New("it is no kubeconfig")
	}
	for _, key := range []string{"clusters", "contexts", "users"} {
		for _, entry := range field(added, key).Content {
			putEntry(ensure(root, key), entry)
		}
	}
	if current := field(added, "current-context"); current.Value != "" {
		to := ensure(root, "current-context")
		to.Kind, to.Tag, to.Style, to.Value = current.Kind, current.Tag, current.Style, current.Value
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := errors.Join(encoder.Encode(document), encoder.Close()); err != nil || !asJSON {
		return out.Bytes(), err
	}
	compact, err := jsonyaml.YAMLToJSON(out.Bytes())
	if err != nil {
		return nil, err
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, append(compact, '\n'), "", "  ")
	return indented.Bytes(), err
}

// field returns a mapping's value, or a node that is zero.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

// ensure is field, but adds the key if it is absent.
func ensure(mapping *yaml.Node, key string) *yaml.Node {
	value := field(mapping, key)
	if value.IsZero() {
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	}
	return value
}

// putEntry replaces a list's entry of the same name, or adds one.
func putEntry(list, entry *yaml.Node) {
	if len(list.Content) == 0 {
		list.Kind, list.Tag, list.Style, list.Value = yaml.SequenceNode, "!!seq", 0, ""
	}
	for _, there := range list.Content {
		if field(there, "name").Value == field(entry, "name").Value {
			there.Content = entry.Content
			return
		}
	}
	list.Content = append(list.Content, entry)
}

// checkSpliced reads the result as kubectl will, since aliases can make an edit reach further than it looks.
func checkSpliced(before, added, after []byte, gone removals) error {
	want, beforeErr := clientcmd.Load(before)
	entries, addedErr := clientcmd.Load(added)
	got, afterErr := clientcmd.Load(after)
	if err := errors.Join(beforeErr, addedErr, afterErr); err != nil {
		return err
	}
	maps.DeleteFunc(want.Clusters, func(name string, _ *clientcmdapi.Cluster) bool { return slices.Contains(gone["clusters"], name) })
	maps.DeleteFunc(want.Contexts, func(name string, _ *clientcmdapi.Context) bool { return slices.Contains(gone["contexts"], name) })
	maps.Copy(want.Clusters, entries.Clusters)
	maps.Copy(want.Contexts, entries.Contexts)
	maps.Copy(want.AuthInfos, entries.AuthInfos)
	want.CurrentContext = cmp.Or(entries.CurrentContext, want.CurrentContext)
	if !equality.Semantic.DeepEqual(want, got) {
		return errors.New("the login cannot be merged without changing other entries")
	}
	return nil
}
