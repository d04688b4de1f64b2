package artifact

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// Index builds the image for each platform.
func (s Source) Index(ctx context.Context, platforms []v1.Platform) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, platform := range platforms {
		image, err := s.Image(ctx, platform)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return index, nil
}

// Push uploads an index under the version's tag, with the credentials of `docker login`.
// It returns the index's name by digest.
func (s Source) Push(ctx context.Context, index v1.ImageIndex, repository string) (name.Digest, error) {
	repo, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil {
		return name.Digest{}, err
	}
	digest, err := index.Digest()
	if err != nil {
		return name.Digest{}, err
	}
	err = remote.WriteIndex(repo.Tag(s.Version), index, remote.WithContext(ctx),
		remote.WithAuthFromKeychain(authn.DefaultKeychain))
	return repo.Digest(digest.String()), err
}

// Image joins the config and the rootfs of images/cozymigrate with the program and the CA roots.
func (s Source) Image(ctx context.Context, platform v1.Platform) (v1.Image, error) {
	dir := filepath.Join(s.Root, "images", "cozymigrate")
	raw, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		return nil, err
	}
	var config v1.Config
	if err := json.Unmarshal(raw, &config); err != nil {
		return nil, err
	}
	config.Labels["org.opencontainers.image.version"] = s.Version

	files, err := readTree(os.DirFS(filepath.Join(dir, "rootfs")))
	if err != nil {
		return nil, err
	}
	binary, err := s.binary(ctx, "cozymigrate", platform)
	if err != nil {
		return nil, err
	}
	files[strings.TrimPrefix(config.Entrypoint[0], "/")] = &fstest.MapFile{Data: binary, Mode: 0o755}
	files["etc/ssl/certs/ca-certificates.crt"] = &fstest.MapFile{Data: caRoots()}
	return assemble(files, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
}

func assemble(files fstest.MapFS, config *v1.ConfigFile) (v1.Image, error) {
	packed, err := archive(files)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, config)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

func readTree(tree fs.FS) (fstest.MapFS, error) {
	files := fstest.MapFS{}
	return files, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		files[name] = &fstest.MapFile{Data: data}
		return err
	})
}

// caRoots is Mozilla's bundle as go.mod pins it, less the roots whose limits a PEM file cannot express.
func caRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}
