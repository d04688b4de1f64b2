package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

var (
	narrowingKeys = []string{"namespace", "name", "labels", "where"}
	selectingKeys = append([]string{"resource", "with", "require"}, narrowingKeys...)
)

// check sees that the keys of a step fit together, and compiles its expressions. given has the line of each key.
func (r *reader) check(s *step, given map[string]int, stepVerbs []value) {
	misspelt := slices.ContainsFunc(verbs, func(verb string) bool { return given[verb] > 0 })
	switch {
	case len(stepVerbs) == 1:
		s.verb = verb(stepVerbs[0].key)
	case len(stepVerbs) > 1:
		r.report(max(stepVerbs[0].line, stepVerbs[1].line),
			fmt.Sprintf("%s has two verbs, `%s` and `%s`", s.key(), stepVerbs[0].key, stepVerbs[1].key),
			"give each a step of its own")
	case !misspelt:
		r.report(s.Line, s.key()+" has no verb", "add one of "+oneOf(verbs))
	}

	if given[string(verbCreate)] == 0 && given["resource"] == 0 {
		r.report(s.Line, s.key()+" has no `resource`", "name what it selects, as in `resource: deployments.apps`")
	}
	switch s.verb {
	case verbCreate:
		for _, name := range selectingKeys {
			if line := given[name]; line > 0 {
				r.report(line, "`create` selects nothing, so `"+name+"` has no meaning here",
					"remove it; the manifest names the object, and `copy` makes objects from others")
			}
		}
	case verbDelete:
		narrows := func(name string) bool {
			return given[name] > 0 && (name != "namespace" || s.namespace != everyNamespace)
		}
		if !slices.ContainsFunc(narrowingKeys, narrows) {
			r.report(given[string(verbDelete)], "nothing narrows this `delete`, so it would delete every such object",
				"add "+oneOf(narrowingKeys))
		}
	case verbValues:
		if named := guessResource(s.resource); s.resource != "" && !named.same(helmReleases) {
			r.report(s.source.Line, "`values` is for Flux's HelmReleases, not "+s.resource,
				"write `resource: "+helmReleases.String()+"`, or use `edit`")
		}
	}
	r.compileAll(s)
}

func (r *reader) compileAll(s *step) {
	var variables []string
	for _, l := range s.lists {
		variables = append(variables, l.variable)
	}
	s.where.compile(variables)
	s.require.compile(variables)
	switch s.verb {
	case "":
	case verbValues:
		s.expression.checkYQ()
	default:
		s.expression.compile(variables)
	}
	if s.require != nil {
		s.unmet.Reason = cmp.Or(s.unmet.Reason, "it does not meet "+strings.Join(strings.Fields(s.require.text), " "))
		s.unmet.Remedy = cmp.Or(s.unmet.Remedy, "make it meet the requirement, then run again")
	}
}
