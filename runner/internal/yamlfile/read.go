package yamlfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// value is what a key is set to. Its methods report what is wrong with it, and then return a zero value.
type value struct {
	*yaml.Node
	r   *reader
	key string
	// line is the key's.
	line int
}

func (v value) position() Position { return Position{v.r.path, v.line} }

func (v value) refuse(cause, remedy string) { v.r.report(v.line, "`"+v.key+"` "+cause, remedy) }

func entries(mapping *yaml.Node) iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
			if key := mapping.Content[i]; !yield(value{Node: mapping.Content[i+1], key: key.Value, line: key.Line}) {
				return
			}
		}
	}
}

func (r *reader) readFile(file *File, data []byte) {
	root := r.parse(data)
	if root == nil {
		return
	}
	// How an editor or a chart ends lines is no change to the migration.
	sum := sha256.Sum256(bytes.TrimSpace(plainText(data)))
	file.checksum = hex.EncodeToString(sum[:])
	if root.Kind != yaml.MappingNode {
		r.report(root.Line, "the file is not a mapping with the key `steps`", "start it with `steps:`, and list them")
		return
	}
	readKeys(value{Node: root, r: r, key: "the file", line: root.Line}, fileKeys, file, "steps")
}

// readKeys reads a mapping by a table of keys. It returns the lines of the keys that it has, or nil if it is no
// mapping. A misspelt key counts as the one that was meant, so that one mistake is reported once.
func readKeys[T any](mapping value, keys []key[T], into *T, required ...string) map[string]int {
	var names []string
	for _, k := range keys {
		names = append(names, k.name)
	}
	if mapping.Kind != yaml.MappingNode {
		mapping.refuse("must be a mapping", "give it keys from these: "+strings.Join(names, ", "))
		return nil
	}
	given := map[string]int{}
	for v := range entries(mapping.Node) {
		v.r = mapping.r
		if i := slices.Index(names, v.key); i >= 0 {
			given[v.key] = v.line
			keys[i].read(into, v)
		} else if meant := v.unknown(names); meant != "" && given[meant] == 0 {
			given[meant] = v.line
		}
	}
	for _, name := range required {
		if given[name] == 0 {
			mapping.r.report(mapping.line, fmt.Sprintf("%s has no `%s`", mapping.label(), name), "add it")
		}
	}
	return given
}

func (v value) label() string {
	if strings.Contains(v.key, " ") {
		return v.key
	}
	return "`" + v.key + "`"
}

// synonyms are the words of neighbouring tools, which no measure of spelling would find.
var synonyms = map[string]string{
	"kind": "resource", "selector": "labels", "labelSelector": "labels", "matchLabels": "labels", "when": "where",
	"if": "where", "filter": "where", "patch": "edit", "jq": "edit", "yq": "values", "remove": "delete",
	"orphan": "delete", "apply": "create", "dependsOn": "after", "needs": "after", "reason": "why", "remedy": "fix",
}

// unknown reports a key that the form does not have, and returns the one that was probably meant.
func (v value) unknown(known []string) (meant string) {
	if meant = synonyms[v.key]; !slices.Contains(known, meant) {
		meant = nearest(v.key, known)
	}
	remedy := "the keys here are " + strings.Join(known, ", ")
	switch {
	case meant != "":
		remedy = fmt.Sprintf("did you mean %q?", meant)
	case v.Tag == nullTag && v.Value == "":
		remedy = "if it is part of a text with a comma inside { }, put that text in quotes; " + remedy
	}
	v.r.report(v.line, fmt.Sprintf("unknown key %q", v.key), remedy)
	return meant
}

// text takes any scalar as it was written, so that the name 007 stays 007.
func (v value) text(remedy string) string {
	switch {
	case v.Kind != yaml.ScalarNode:
		v.refuse("must be text, but YAML reads a mapping or a list here", remedy)
	case v.Tag == nullTag || strings.TrimSpace(v.Value) == "":
		v.refuse("is empty", "give it a value, or remove it")
	default:
		return strings.TrimSpace(v.Value)
	}
	return ""
}

func (v value) sentence() string {
	return strings.Join(strings.Fields(v.text("put it in quotes")), " ")
}

func (v value) flag() (set bool) {
	if v.Tag == nullTag || v.Decode(&set) != nil {
		v.refuse("must be true or false", "write one of those, without quotes")
	}
	return set
}

// trueOr reads a verb that takes true or, unless it is empty, one other word. It tells whether that word was given.
func (v value) trueOr(word string) bool {
	if word != "" && v.Value == word {
		return true
	}
	if set := false; v.Decode(&set) != nil || !set {
		v.refuse("must be "+strings.TrimSuffix("true or "+word, " or "), "write that, or remove the step")
	}
	return false
}

func (v value) word(words ...string) string {
	if !slices.Contains(words, v.Value) {
		v.refuse("must be "+oneOf(words), "write one of those, or remove it")
	}
	return v.Value
}

func (v value) duration() time.Duration {
	duration, err := time.ParseDuration(v.Value)
	if err != nil || duration <= 0 {
		v.refuse("must be a positive duration with a unit", "write it as in 90s or 5m")
	}
	return duration
}

func (v value) numbersBelow(limit int) (numbers []int) {
	const remedy = "list the numbers of earlier migrations, as in [41, 42]"
	if v.Kind != yaml.SequenceNode {
		v.refuse("must be a list", remedy)
		return nil
	}
	for _, item := range v.Content {
		n, err := strconv.ParseUint(item.Value, 10, 31) // YAML would take 010 for octal, but files are numbered so.
		switch {
		case err != nil:
			v.refuse("holds something other than a number", remedy)
		case int(n) >= limit:
			v.refuse(fmt.Sprintf("names migration %d, which does not come before this one, %d", n, limit), remedy)
		case !slices.Contains(numbers, int(n)):
			numbers = append(numbers, int(n))
		}
	}
	return numbers
}

// resourceName ends in a dot only where that stands for the core group.
var resourceName = regexp.MustCompile(`^([a-zA-Z][\w-]*((\.v1)?\.)?|([a-zA-Z][\w-]*|\*)(\.[\w-]+)+)$`)

func (v value) resource() string {
	const remedy = `name one resource as kubectl does, as in deployments.apps, or a whole group, as in "*.example.com"`
	name := v.text(remedy)
	if name != "" && !resourceName.MatchString(name) {
		v.refuse(fmt.Sprintf("is %q, which is not the name of a resource", name), remedy)
		return ""
	}
	return name
}

func (v value) namespace() string {
	const remedy = `give one namespace, "*" for all, or ` + ownNamespace +
		" for the counter's; `where` can match several"
	name := v.text(remedy)
	if name != "" && name != everyNamespace && name != ownNamespace && len(validation.IsDNS1123Label(name)) > 0 {
		v.refuse(fmt.Sprintf("is %q, which is not the name of a namespace", name), remedy)
	}
	return name
}

func (v value) name() string {
	const remedy = "give one name, with its namespace in `namespace`; `where` can match several"
	name := v.text(remedy)
	if name == "." || name == ".." || strings.ContainsAny(name, "/%*,{ \n") {
		v.refuse(fmt.Sprintf("is %q, which is not the name of an object", name), remedy)
	}
	return name
}

func (v value) selector() labels.Selector {
	const remedy = "write it as for kubectl -l, as in app=redis,tier!=cache"
	selector, err := labels.Parse(v.text(remedy))
	if err != nil {
		v.refuse("is not a label selector: "+err.Error(), remedy)
	}
	return selector
}

var variableName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]*$`)

func (v value) lists() (lists []*list) {
	if v.Kind != yaml.MappingNode || len(v.Content) > 2*maxLists {
		v.refuse(fmt.Sprintf("must be a mapping of at most %d variables", maxLists),
			"write it as in {claims: {resource: persistentvolumeclaims}}")
		return nil
	}
	for entry := range entries(v.Node) {
		entry.r = v.r
		l := &list{variable: strings.TrimPrefix(entry.key, "$")}
		if !variableName.MatchString(entry.key) || entry.key == "ENV" {
			entry.refuse("cannot name a jq variable", "use letters, digits and _, without the $")
		}
		readKeys(entry, listKeys, l, "resource")
		if variableName.MatchString(l.variable) {
			lists = append(lists, l)
		}
	}
	return lists
}

func (v value) steps() (steps []*step) {
	switch {
	case v.Kind != yaml.SequenceNode:
		v.refuse("must be a list", "start each step with a dash; a migration that does nothing has `steps: []`")
		return nil
	case len(v.Content) > maxSteps:
		v.refuse(fmt.Sprintf("has more than %d steps", maxSteps), "split the file into several migrations")
		return nil
	}
	for i, node := range v.Content {
		s := &step{Position: Position{v.r.path, node.Line}, number: i + 1}
		if node.Kind != yaml.MappingNode {
			v.r.report(node.Line, s.key()+" is not a mapping", "give it `resource` and a verb, or remove its dash")
			continue
		}
		given := readKeys(value{Node: node, r: v.r, key: s.key(), line: node.Line}, stepKeys, s)
		v.r.check(s, given, verbsOf(node))
		s.earlierEdits = editsBefore(s, steps)
		steps = append(steps, s)
	}
	return steps
}

// verbsOf returns the entries of a step that are verbs.
func verbsOf(step *yaml.Node) (found []value) {
	for v := range entries(step) {
		if slices.Contains(verbs, v.key) {
			found = append(found, v)
		}
	}
	return found
}
