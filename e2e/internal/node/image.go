package node

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/cozystack/cozymigrate/hack/release/artifact"
	"github.com/cozystack/cozymigrate/internal/proc"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// hostImage is the image of `make image`, for the machine that runs the tests.
var hostImage = sync.OnceValues(func() (v1.Image, error) {
	source, err := artifact.Open(context.Background(), "")
	if err != nil {
		return nil, err
	}
	return source.Image(context.Background(), v1.Platform{OS: runtime.GOOS, Architecture: runtime.GOARCH})
})

// unpacked is an image on disk, in a folder that also holds the pods' roots.
type unpacked struct {
	v1.Config
	dir string
}

func unpack(t testbed.T) *unpacked {
	t.Helper()
	image, err := hostImage()
	testbed.Must(t, err)
	config, err := image.ConfigFile()
	testbed.Must(t, err)
	u := &unpacked{Config: config.Config, dir: t.TempDir()}
	t.Cleanup(func() { _ = chmodFolders(u.dir, 0o700) }) // removing the folder reports what is left

	stream := mutate.Extract(image)
	defer stream.Close()
	for reader := tar.NewReader(stream); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return u
		}
		testbed.Must(t, err)
		if header.Typeflag == tar.TypeReg {
			content, err := io.ReadAll(reader)
			testbed.Must(t, err)
			testbed.Must(t, writeFile(filepath.Join(u.root(), header.Name), content, header.FileInfo().Mode()))
		}
	}
}

func (u *unpacked) root() string    { return filepath.Join(u.dir, "image") }
func (u *unpacked) program() string { return filepath.Join(u.root(), u.Entrypoint[0]) }

// canConfine finds out by trying, because the answer depends on the kernel and on its security policy.
func (u *unpacked) canConfine(ctx context.Context) bool {
	cmd := exec.CommandContext(ctx, u.Entrypoint[0], "version")
	proc.Group(cmd)
	return confine(cmd, u.root(), 1, 1) == nil && cmd.Run() == nil
}

// linkInto gives a pod its own tree of the image's files.
func (u *unpacked) linkInto(root string) error {
	return fs.WalkDir(os.DirFS(u.root()), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(root, name), 0o700)
		}
		return os.Link(filepath.Join(u.root(), name), filepath.Join(root, name))
	})
}

func writeFile(path string, content []byte, mode fs.FileMode) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, mode))
}

func chmodFolders(root string, mode fs.FileMode) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(path, mode)
	})
}
