package yamlfile

import (
	"slices"

	"github.com/itchyny/gojq"
	"go.yaml.in/yaml/v3"
)

// These checks are for expressions that are valid, and would quietly do something other than their author meant.

var assignments = []gojq.Operator{
	gojq.OpAssign, gojq.OpModify, gojq.OpUpdateAdd, gojq.OpUpdateSub, gojq.OpUpdateMul, gojq.OpUpdateDiv,
	gojq.OpUpdateMod, gojq.OpUpdateAlt,
}

// stages returns the parts of a pipeline, without any parentheses around them.
func stages(query *gojq.Query) []*gojq.Query {
	switch {
	case query.Op == gojq.OpPipe:
		return append(stages(query.Left), stages(query.Right)...)
	case query.Term != nil && query.Term.Type == gojq.TermTypeQuery && len(query.Term.SuffixList) == 0:
		return stages(query.Term.Query)
	}
	return []*gojq.Query{query}
}

// checkOperator catches = for == and the reverse. As a condition, an assignment holds for every object.
func (e *expression) checkOperator(query *gojq.Query) {
	all := stages(query)
	isEdit := e.key == string(verbEdit) || e.key == string(verbCopy)
	switch last := all[len(all)-1]; {
	case isEdit && last.Op == gojq.OpEq:
		e.refuse("ends in a comparison, so it gives true or false and not the object", "assign with =, not ==")
	case isEdit || e.key == string(verbHandOver):
	case last.Op == gojq.OpAnd || last.Op == gojq.OpOr:
		e.checkOperator(last.Left)
		e.checkOperator(last.Right)
	case slices.Contains(assignments, last.Op):
		e.refuse("is an assignment, which holds for every object", "compare with ==, not =")
	}
}

// checkCommas catches `.a = 1, .b = 2`, which gives two results.
func (e *expression) checkCommas(query *gojq.Query) {
	all := stages(query)
	for i, stage := range all {
		if stage.Op == gojq.OpComma && (i == len(all)-1 || slices.Contains(assignments, stage.Right.Op)) {
			e.refuse("has parts with a comma between them, so it gives several results",
				"join edits with |, and conditions with `and` or `or`")
		}
	}
}

// checkFolding catches a comment in a text whose lines YAML has joined, since it then hides the lines after it.
func (e *expression) checkFolding(parse func(string) error) {
	endsInComment := parse(e.text+" )") == nil
	if endsInComment && e.Style&yaml.LiteralStyle == 0 {
		e.refuse("has a # comment, and YAML joins its lines, so the comment would hide all that follows", asBlock)
	}
}

// givesMany tells an expression that goes through a list, and neither gathers its items nor selects among them.
func givesMany(query *gojq.Query) (many bool) {
	for _, stage := range stages(query) {
		switch term := stage.Term; {
		case term == nil:
			many = many || stage.Left != nil && givesMany(stage.Left) || stage.Right != nil && givesMany(stage.Right)
		case term.Func != nil && term.Func.Name == "select":
			many = false
		case slices.ContainsFunc(term.SuffixList, func(suffix *gojq.Suffix) bool { return suffix.Iter }):
			many = true
		}
	}
	return many
}

// doubtfulConditions warns of each condition that would fail on a list of several items.
func (f *File) doubtfulConditions() (warnings Problems) {
	for _, s := range f.steps {
		conditions := []*expression{s.where, s.require}
		if s.verb == verbWait {
			conditions = append(conditions, s.expression)
		}
		for _, e := range conditions {
			if e != nil && e.manyAnswers {
				warnings = append(warnings, Problem{
					e.position(), "`" + e.key + "` gives an answer for each item of a list, where one is needed",
					`say which you mean with any or all, as in any(.spec.containers[]; .name == "app")`,
				})
			}
		}
	}
	return warnings
}
