package yamlfile

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// manifest is the object that a step creates. It may be a Secret, so no message quotes more than its header.
type manifest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`

	json string
}

// manifest reads an object that is given as a mapping, or as a block of text.
func (v value) manifest() (m manifest) {
	root := v.Node
	if v.Kind == yaml.ScalarNode && v.Tag != nullTag {
		inner := &reader{}
		root = inner.parse([]byte(v.Value))
		for _, problem := range inner.problems {
			v.r.report(v.lineOf(problem.Line-1), "in `create`: "+problem.Cause, problem.Remedy)
		}
		if root == nil {
			return m
		}
	}
	data, err := toJSON(root)
	if err != nil || json.Unmarshal(data, &m) != nil || m.APIVersion == "" || m.Kind == "" || m.Metadata.Name == "" {
		v.refuse("must be one object with apiVersion, kind and metadata.name, each of them text",
			"write it as for kubectl create; generateName will not do, since a second run could not find the object")
		return manifest{}
	}
	m.json = string(data)
	return m
}

// toJSON goes through kubectl's parser, so that a manifest means here what it means there.
func toJSON(root *yaml.Node) ([]byte, error) {
	data, err := yaml.Marshal(root)
	if err != nil {
		return nil, err
	}
	return kubeyaml.YAMLToJSON(data)
}

// lineOf gives the line of the file that holds a line of a text, counted from 0. Only | keeps a text's lines.
func (v value) lineOf(offset int) int {
	if v.Style&yaml.LiteralStyle == 0 {
		return v.line
	}
	return v.Line + 1 + offset
}
