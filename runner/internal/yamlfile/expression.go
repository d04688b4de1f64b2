package yamlfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/flux"
)

// expression is a jq or yq expression. Its methods do nothing on nil, which is a key that is absent or was refused.
type expression struct {
	value
	text string
	// query is set for jq.
	query *runner.Query
	// usesLists tells whether the step's lists must be read for it.
	usesLists bool
	// manyAnswers is set where it seems to give one result for each item of a list.
	manyAnswers bool
}

func (v value) expression() *expression {
	text := v.text("put the expression in single quotes, or " + asBlock)
	if len(text) > maxExpressionBytes {
		v.refuse(fmt.Sprintf("is longer than %d KiB", maxExpressionBytes>>10), "split the step, or write it in Go")
		return nil
	}
	if text == "" {
		return nil
	}
	return &expression{value: v, text: text}
}

// compile checks a jq expression. It is compiled once here for the sake of the messages, and once to be run.
func (e *expression) compile(variables []string) {
	if e == nil {
		return
	}
	parsed, err := gojq.Parse(e.text)
	if err != nil {
		e.reportSyntax(err)
		return
	}
	var names []string
	for _, name := range variables {
		names = append(names, "$"+name)
	}
	readsEnvironment := false
	_, err = gojq.Compile(parsed, gojq.WithVariables(names), gojq.WithEnvironLoader(func() []string {
		readsEnvironment = true // The compiler calls this where it meets env or $ENV.
		return nil
	}))
	switch {
	case readsEnvironment || len(parsed.Imports) > 0:
		e.refuse("cannot read the environment or files", "write the value itself, or take it from an object by `with`")
	case err != nil:
		e.reportUnknown(err, names)
	default:
		e.checkOperator(parsed)
		e.checkCommas(parsed)
		e.checkFolding(func(text string) error {
			_, err := gojq.Parse(text)
			return err
		})
		e.manyAnswers = givesMany(parsed)
		if e.query, err = runner.Compile(e.text, variables...); err != nil {
			e.refuse("does not compile: "+err.Error(), "correct it")
		}
		_, err = gojq.Compile(parsed)
		e.usesLists = err != nil
	}
}

func (e *expression) reportSyntax(err error) {
	line, remedy := e.line, "correct it; YAML drops a # and what follows it, unless you "+asBlock
	if syntax, ok := errors.AsType[*gojq.ParseError](err); ok {
		line = e.lineAt(syntax.Offset)
	}
	switch {
	case strings.ContainsAny(e.text, "'“”‘’"):
		remedy = `correct it; jq's strings take straight double quotes, as in "text"`
	case line != e.line:
		remedy = "correct it"
	}
	e.r.report(line, fmt.Sprintf("`%s` is not valid jq: %v", e.key, err), remedy)
}

// lineAt gives the line of the file that holds a byte of the expression.
func (e *expression) lineAt(offset int) int {
	offset = strings.Index(e.Value, e.text) + min(max(offset, 0), len(e.text))
	return e.lineOf(strings.Count(e.Value[:offset], "\n"))
}

func (e *expression) reportUnknown(err error, variables []string) {
	if name, found := strings.CutPrefix(err.Error(), "variable not defined: "); found {
		remedy := "bind it under `with`"
		if meant := nearest(name, variables); meant != "" {
			remedy = "did you mean " + meant + "?"
		}
		e.r.report(e.lineAt(strings.Index(e.text, name)), fmt.Sprintf("`%s` uses the unknown variable %s", e.key, name),
			remedy)
		return
	}
	remedy := `correct it; a field starts with a dot, and a string needs double quotes, as in .spec.size == "small"`
	if e.key == string(verbHandOver) {
		remedy = `correct it; a fixed name needs quotes for both YAML and jq, as in handOver: '"new-release"'`
	}
	e.refuse("is not valid jq: "+err.Error(), remedy)
}

var (
	yqLiteral = regexp.MustCompile(`"(\\.|[^"\\])*"|#.*`)
	// These operators are switched off, so they would fail only once the step had begun.
	yqOutside  = regexp.MustCompile(`(^|[^\w.$-])((str)?env\(|envsubst|system\b|(str_?|xml_?)?load\w*\s*\()`)
	yqVariable = regexp.MustCompile(`(\b(?:as|ref)\s+)?(\$[\w-]+)`)
)

// checkYQ checks a yq expression. yq itself reads an unknown variable as nothing at all.
func (e *expression) checkYQ() {
	if e == nil {
		return
	}
	if err := flux.CheckExpression(e.text); err != nil {
		cause := strings.TrimPrefix(err.Error(), fmt.Sprintf("yq expression %q: ", e.text))
		e.refuse("is not valid yq: "+cause, "correct it; `values` takes yq, though the other verbs take jq")
		return
	}
	e.checkFolding(flux.CheckExpression)
	code := yqLiteral.ReplaceAllString(e.text, `""`)
	if yqOutside.MatchString(code) {
		e.refuse("cannot read the environment or files", "write the value itself")
	}
	bound := map[string]bool{}
	for _, use := range yqVariable.FindAllStringSubmatch(code, -1) {
		if name := use[2]; use[1] != "" {
			bound[name] = true
		} else if !bound[name] {
			e.r.report(e.lineAt(strings.Index(e.text, name)), "`values` uses the unknown variable "+name,
				"bind it with `as`; the lists of `with` are only for jq")
		}
	}
}
