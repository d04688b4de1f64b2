package main

import (
	"fmt"
	"io"
	"os/exec"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// rights opens only the widgets' group to rewriting, so that no wildcard covers for a missing rule.
const rights = "storageVersions: {groups: [example.com]}\n"

// play tells the story, and returns the clusters as it left them.
func play(t testbed.T, out io.Writer) *world {
	act := func(title string) { fmt.Fprintf(out, "\n==> %s\n", title) }

	act("Starting a management cluster and two tenants, with a platform at version 35")
	w := newWorld(t)
	chart := helm.Release{Cluster: w.management, Chart: "cozymigrate", Namespace: platform.Namespace, Name: "cozymigrate"}
	chart.Deploy(t, rights+"migrations: {enabled: false}")
	before := w.observe(t)

	act("helm install tenant-storage, for each tenant")
	for _, tenant := range w.tenants() {
		w.offerClasses(t, tenant)
		fmt.Fprintf(out, "%s has the classes %s\n", tenant.name, tenant.classes(t))
	}

	act("cozymigrate plan")
	w.cozymigrate(t, out, "plan")

	act("helm upgrade cozymigrate, whose hook Job prints:")
	err := chart.TryDeploy(t, rights)
	w.node.Dump(out)
	testbed.Must(t, err)

	act("cozymigrate status")
	w.cozymigrate(t, out, "status")

	act("Read back from the clusters")
	testbed.Must(t, compare(out, before, w.observe(t)))
	return w
}

func (w *world) cozymigrate(t testbed.T, out io.Writer, command string) {
	cmd := exec.CommandContext(t.Context(), w.node.Program(), command, "--kubeconfig", w.management.Kubeconfig)
	cmd.Env = []string{} // a stray NAMESPACE or TARGET_VERSION would change the story
	cmd.Stdout, cmd.Stderr = out, out
	testbed.Must(t, cmd.Run())
}
