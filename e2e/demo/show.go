package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"text/tabwriter"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func heading(out io.Writer, title string) { fmt.Fprintf(out, "\n==> %s\n", title) }

// cozymigrate runs the program of the node's image, as an operator would from a laptop.
func cozymigrate(t testbed.T, out io.Writer, n *node.Node, c *testbed.Cluster, args ...string) {
	cmd := exec.CommandContext(t.Context(), n.Program(), append(args, "--kubeconfig", c.Kubeconfig)...)
	cmd.Env = []string{} // A stray NAMESPACE or TARGET_VERSION would change the story.
	cmd.Stdout, cmd.Stderr = out, out
	testbed.Must(t, cmd.Run())
}

// facts are readings from the clusters, by what they are of.
type facts map[string]string

// field reads a part of an object, as JSON.
func field(t testbed.T, object *unstructured.Unstructured, path ...string) string {
	if object == nil {
		return "(no such object)"
	}
	value, found, err := unstructured.NestedFieldNoCopy(object.Object, path...)
	testbed.Must(t, err)
	if !found {
		return "(not set)"
	}
	data, err := json.Marshal(value)
	testbed.Must(t, err)
	return string(data)
}

func compare(out io.Writer, before, after facts) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	oneLine := strings.NewReplacer("\n", `\n`)
	for _, subject := range slices.Sorted(maps.Keys(before)) {
		was, is := oneLine.Replace(before[subject]), oneLine.Replace(after[subject])
		if was == is {
			fmt.Fprintf(table, "%s\tstill\t%s\n", subject, is)
		} else {
			fmt.Fprintf(table, "%s\tbefore\t%s\n\tafter\t%s\n", subject, was, is)
		}
	}
	return table.Flush()
}
