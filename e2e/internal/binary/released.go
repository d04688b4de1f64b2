package binary

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// ReleasedCommit is the release that this build has to stay compatible with.
const ReleasedCommit = "071541a6a34db35de0489ed52fdddefa8c832725"

// HasReleased tells whether git's history reaches the released commit. That of a shallow clone does not.
func HasReleased() bool {
	root, err := Root()
	return err == nil && command(root, "git", "cat-file", "-e", ReleasedCommit+"^{commit}") == nil
}

// Released returns the path of the released program, built from git's history.
func Released(t testbed.T) string {
	t.Helper()
	path, err := buildReleased()
	testbed.Must(t, err)
	return path
}

// StartReleased is Start for the released program.
func StartReleased(t testbed.T, kubeconfig string, args ...string) *Process {
	t.Helper()
	return Exec(t, []string{"KUBECONFIG=" + kubeconfig}, Released(t), args...)
}

// ReleasedSource writes the released commit's files to a folder. They get the requirements of these tests, which
// cover the release's, so that Go's build cache serves for every dependency.
func ReleasedSource(dir string) error {
	if !HasReleased() {
		return fmt.Errorf("git's history lacks the released commit %s; run `git fetch --unshallow`", ReleasedCommit)
	}
	root, err := Root()
	if err != nil {
		return err
	}
	archive := filepath.Join(dir, "source.tar")
	if err := command(root, "git", "archive", "--output", archive, ReleasedCommit); err != nil {
		return err
	}
	if err := command(dir, "tar", "-xf", archive); err != nil {
		return err
	}
	if err := command(root, "cp", "e2e/go.mod", "e2e/go.sum", dir); err != nil {
		return err
	}
	return command(dir, "go", "mod", "edit", "-module="+module,
		"-droprequire="+module, "-dropreplace="+module,
		"-droprequire="+module+"/hack/release", "-dropreplace="+module+"/hack/release")
}

var buildReleased = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "cozymigrate", "released-"+ReleasedCommit)
	unlock, err := lockFolder(dir)
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(dir, "cozymigrate")
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		return path, err
	}

	source, err := os.MkdirTemp("", "released")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	if err := ReleasedSource(source); err != nil {
		return "", err
	}
	// With -mod=mod, Go adds whatever the release needed and today's go.mod has dropped.
	if err := command(source, "go", "build", "-mod=mod", "-buildvcs=false", "-o", path+".new", "."); err != nil {
		return "", err
	}
	return path, os.Rename(path+".new", path)
})

func command(dir, name string, args ...string) error {
	cmd := exec.CommandContext(context.Background(), name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
