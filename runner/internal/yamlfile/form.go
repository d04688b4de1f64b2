package yamlfile

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/cozystack/cozymigrate/runner"
)

// File is one migration.
type File struct {
	Path string
	From int

	name, checksum, description string
	deferrable, inTenants       bool
	after                       []int
	steps                       []*step
}

// step is one verb, and the objects that it is for.
type step struct {
	Position
	number int
	selection
	lists          []*list
	where, require *expression
	// unmet is what an object is pending with if require does not hold.
	unmet   runner.Pending
	timeout time.Duration

	verb verb
	// expression belongs to the verbs that take one, orphan to delete, and manifest to create.
	expression *expression
	orphan     bool
	manifest   manifest

	// earlierEdits are the steps before an edit that edit the same resource. A resumed run makes them again first.
	earlierEdits []*step
}

// selection is the objects that the server is asked for.
type selection struct {
	// source is where the resource is named.
	source                    Position
	resource, namespace, name string
	labels                    labels.Selector
	optional                  bool
}

// list is other objects that a step's expressions see as a variable.
type list struct {
	variable string
	selection
}

// These stand in for the name of a namespace.
const (
	everyNamespace = "*"
	ownNamespace   = "$NAMESPACE" // the counter's, as in a script
)

type verb string

const (
	verbEdit     verb = "edit"
	verbValues   verb = "values"
	verbCopy     verb = "copy"
	verbDelete   verb = "delete"
	verbWait     verb = "wait"
	verbKeep     verb = "keep"
	verbHandOver verb = "handOver"
	verbCreate   verb = "create"
)

var verbs = []string{"edit", "values", "copy", "delete", "wait", "keep", "handOver", "create"}

// key is one key of a mapping that fills in a T. The tables of keys below drive both the reader and the JSON Schema.
type key[T any] struct {
	name  string
	shape Schema
	help  string
	read  func(into *T, v value)
}

var fileKeys = []key[File]{
	{
		"description", textShape, "Says in a line why the migration exists.",
		func(f *File, v value) { f.description = v.sentence() },
	},
	{
		"deferrable", flagShape, "Lets the counter pass pending work, which later runs finish. The default is false.",
		func(f *File, v value) { f.deferrable = v.flag() },
	},
	{
		"after", Schema{Type: types{"array"}, Items: &Schema{Type: types{"integer"}, Minimum: new(0)}},
		"Earlier migrations that this one builds on. It is not done wherever one of them is pending.",
		func(f *File, v value) { f.after = v.numbersBelow(f.From) },
	},
	{
		"in", Schema{Enum: []any{"cluster", "tenants"}}, "Runs the steps in this cluster, or in each tenant cluster.",
		func(f *File, v value) { f.inTenants = v.word("cluster", "tenants") == "tenants" },
	},
	{
		"steps", Schema{Type: types{"array"}, Items: new(stepShape()), MaxItems: maxSteps},
		"The steps, which run in order. Each has exactly one verb.",
		func(f *File, v value) { f.steps = v.steps() },
	},
}

var stepKeys = append(selectionKeys(func(s *step) *selection { return &s.selection }), []key[step]{
	{
		"with", Schema{Type: types{"object"}, Others: new(shapeOf(listKeys, "resource")), MaxProperties: maxLists},
		"Other objects. Each list is a jq variable, and comes from the object's own namespace unless it names one.",
		func(s *step, v value) { s.lists = v.lists() },
	},
	{
		"where", conditionShape, "A jq condition. Objects that do not meet it are left alone.",
		func(s *step, v value) { s.where = v.expression() },
	},
	{
		"require", shapeOf(requireKeys, "that"), "A precondition. Selected objects that do not meet it are pending.",
		func(s *step, v value) { readKeys(v, requireKeys, s, "that") },
	},
	{
		"timeout", Schema{Type: types{"string"}, Pattern: `^(\d+(\.\d+)?(ms|s|m|h))+$`},
		"How long the step may take, such as 90s or 5m. A wait has 2m by default, and the other verbs have no limit.",
		func(s *step, v value) { s.timeout = v.duration() },
	},
	{"edit", textShape, "Patches each object to the result of a jq expression.", readExpression},
	{"values", textShape, "Applies a yq expression wherever each HelmRelease takes values from.", readExpression},
	{"copy", textShape, "Creates the result of a jq expression for each object, unless it exists.", readExpression},
	{
		"delete", Schema{Enum: []any{true, "orphan"}}, "Deletes each object. With orphan, what it owns stays.",
		func(s *step, v value) { s.orphan = v.trueOr("orphan") },
	},
	{"wait", conditionShape, "Waits until a jq condition holds for each object.", readExpression},
	{
		"keep", Schema{Enum: []any{true}}, "Makes each object outlive its Helm release's upgrade and uninstall.",
		func(_ *step, v value) { v.trueOr("") },
	},
	{"handOver", textShape, "Gives each object to the Helm release that a jq expression names.", readExpression},
	{
		"create", Schema{Type: types{"object", "string"}, Required: []string{"apiVersion", "kind", "metadata"}},
		"Creates this object, unless it exists. The step selects nothing.",
		func(s *step, v value) { s.manifest = v.manifest() },
	},
}...)

func readExpression(s *step, v value) { s.expression = v.expression() }

var listKeys = selectionKeys(func(l *list) *selection { return &l.selection })

func selectionKeys[T any](of func(*T) *selection) []key[T] {
	return []key[T]{
		{
			"resource", textShape, `The resource as kubectl names it, or "*.group" for all of an API group.`,
			func(t *T, v value) { of(t).resource, of(t).source = v.resource(), v.position() },
		},
		{
			"optional", flagShape, "A cluster without the resource has no such objects. Otherwise that fails the run.",
			func(t *T, v value) { of(t).optional = v.flag() },
		},
		{
			"namespace", nameShape, `One namespace, "*" for all of them, or $NAMESPACE for the counter's.`,
			func(t *T, v value) { of(t).namespace = v.namespace() },
		},
		{"name", nameShape, "The name of the object.", func(t *T, v value) { of(t).name = v.name() }},
		{
			"labels", textShape, "A label selector, such as app=redis,tier!=cache.",
			func(t *T, v value) { of(t).labels = v.selector() },
		},
	}
}

var requireKeys = []key[step]{
	{"that", conditionShape, "A jq condition.", func(s *step, v value) { s.require = v.expression() }},
	{"why", textShape, "Tells an operator what is wrong.", func(s *step, v value) { s.unmet.Reason = v.sentence() }},
	{"fix", textShape, "Tells an operator what to do.", func(s *step, v value) { s.unmet.Remedy = v.sentence() }},
}
