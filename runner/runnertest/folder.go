package runnertest

import (
	"os"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/script"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

// PlanFolder is PlanAll for the YAML migrations and scripts in a folder, as --migrations takes it.
func (c *Cluster) PlanFolder(dir string, flags ...string) Result {
	c.t.Helper()
	return c.up(c.t.Context(), c.prepare(c.load(dir), flags), true)
}

// RunFolder is RunAll for the YAML migrations and scripts in a folder.
func (c *Cluster) RunFolder(dir string, flags ...string) Result {
	c.t.Helper()
	return c.up(c.t.Context(), c.prepare(c.load(dir), flags), false)
}

// SweepFolder is SweepAll for the YAML migrations and scripts in a folder. It strikes the scripts' writes too.
func (c *Cluster) SweepFolder(dir string, flags ...string) Result {
	c.t.Helper()
	return c.sweep(c.prepare(c.load(dir), flags))
}

func (c *Cluster) load(dir string) engine.Catalog {
	c.t.Helper()
	kubeconfig := testbed.Kubeconfig(c.t, c.site.proxy.Config)
	scripts, err := script.Load(dir, func() ([]byte, error) { return kubeconfig, nil })
	testbed.Must(c.t, err)
	files, err := yamlfile.Load(os.DirFS(dir), dir)
	testbed.Must(c.t, err)
	return engine.Catalog{Folder: files.Migrations(), Scripts: scripts}
}
