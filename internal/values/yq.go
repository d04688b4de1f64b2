package values

import (
	"bytes"
	"container/list"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/mikefarah/yq/v4/pkg/yqlib"
)

// yq keeps its settings in globals, and one evaluation at a time also bounds memory.
var (
	yqMutex sync.Mutex
	yqSetUp = sync.OnceFunc(func() {
		yqlib.InitExpressionParser()
		yqlib.GetLogger().SetSlogger(slog.New(slog.DiscardHandler)) // it would quote documents
		yqlib.ConfiguredYamlPreferences.FixMergeAnchorToSpec = true
		yqlib.ConfiguredSecurityPreferences = yqlib.SecurityPreferences{DisableEnvOps: true, DisableFileOps: true}
	})
)

// Edit applies a yq expression with string variables. It returns file itself if no value changes.
// yq cannot be interrupted, so an evaluation that outlasts ctx is left behind.
func Edit(ctx context.Context, file []byte, expression string, vars map[string]string) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var edited []byte
	done := make(chan error, 1)
	go func() {
		err := errEvaluation
		defer func() {
			_ = recover() // One tenant's document must not stop everyone's migration.
			done <- err
		}()
		edited, err = edit(file, expression, vars)
	}()
	select {
	case err := <-done:
		return edited, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func edit(file []byte, expression string, vars map[string]string) ([]byte, error) {
	defer admit(file)()
	text, encoder, err := decode(file)
	if err != nil {
		return nil, err
	}
	before, err := read(text)
	if err != nil {
		return nil, err
	}
	edited, err := evaluate(text, expression, vars)
	if err != nil {
		return nil, err
	}
	unedited, err := evaluate(text, ".", nil)
	if err != nil || bytes.Equal(edited, unedited) {
		return file, err
	}
	after, err := read(edited)
	switch {
	case err != nil || !reads(unedited, before):
		return nil, errUnproven
	case same(before, after):
		return file, nil
	}
	// Removing one top-level key can be done without touching the layout.
	for _, key := range slices.Sorted(maps.Keys(before[0])) {
		if _, kept := after[0][key]; !kept && same(without(before, key), after) {
			return remove(file, key)
		}
	}
	return encoder.Bytes(edited)
}

var errEvaluation = fmt.Errorf("%w does not have the shape that the yq expression needs", ErrDocument)

// Check tells whether a yq expression can be parsed.
func Check(expression string) error {
	yqMutex.Lock()
	defer yqMutex.Unlock()
	_, err := compile(expression)
	return err
}

func compile(expression string) (program *yqlib.ExpressionNode, err error) {
	yqSetUp()
	defer func() {
		if recover() != nil {
			program, err = nil, fmt.Errorf("yq expression %q cannot be parsed", expression)
		}
	}()
	if program, err = yqlib.ExpressionParser.ParseExpression(expression); err != nil {
		return nil, fmt.Errorf("yq expression %q: %w", expression, err)
	}
	return program, nil
}

func evaluate(text []byte, expression string, vars map[string]string) ([]byte, error) {
	yqMutex.Lock()
	defer yqMutex.Unlock()
	program, err := compile(expression)
	if err != nil {
		return nil, err
	}
	blank := len(bytes.TrimSpace(text)) == 0
	if blank {
		text = []byte("null\n")
	}
	preferences := yqlib.ConfiguredYamlPreferences.Copy()
	documents, err := yqlib.ReadDocuments(bytes.NewReader(text), yqlib.NewYamlDecoder(preferences))
	if err != nil {
		return nil, broken(err)
	}
	encoder := yqlib.NewYamlEncoder(preferences)
	if json.Valid(text) && !blank {
		encoder = yqlib.NewJSONEncoder(yqlib.JsonPreferences{Indent: 2})
	}
	var out bytes.Buffer
	printer := yqlib.NewPrinter(encoder, yqlib.NewSinglePrinterWriter(&out))
	for document := documents.Front(); document != nil; document = document.Next() {
		scope := yqlib.Context{MatchingNodes: single(document.Value.(*yqlib.CandidateNode))}
		for name, value := range vars {
			node := &yqlib.CandidateNode{Kind: yqlib.ScalarNode, Tag: "!!str", Style: yqlib.DoubleQuotedStyle, Value: value}
			scope.SetVariable(name, single(node))
		}
		matched, err := yqlib.NewDataTreeNavigator().GetMatchingNodes(scope, program)
		if err != nil || matched.MatchingNodes.Len() != 1 || printer.PrintResults(matched.MatchingNodes) != nil {
			return nil, errEvaluation
		}
	}
	return out.Bytes(), nil
}

func single(node *yqlib.CandidateNode) *list.List {
	nodes := list.New()
	nodes.PushBack(node)
	return nodes
}
