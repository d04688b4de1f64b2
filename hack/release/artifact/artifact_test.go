package artifact

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart/loader"
)

func open(t *testing.T) Source {
	t.Helper()
	source, err := Open(t.Context(), "v1.2.3")
	require.NoError(t, err)
	return source
}

func TestImage(t *testing.T) {
	if testing.Short() {
		t.Skip("it links the program")
	}
	t.Parallel()
	source, platform := open(t), v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	index, err := source.Index(t.Context(), []v1.Platform{platform})
	require.NoError(t, err)

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	pushed, err := source.Push(t.Context(), index, server.Listener.Addr().String()+"/cozymigrate")
	require.NoError(t, err)
	image, err := remote.Image(pushed.Tag("v1.2.3"), remote.WithPlatform(platform))
	require.NoError(t, err)
	require.NoError(t, validate.Image(image))
	config, err := image.ConfigFile()
	require.NoError(t, err)

	t.Run("a second build has the same digest", func(t *testing.T) {
		again, err := source.Index(t.Context(), []v1.Platform{platform})
		require.NoError(t, err)
		digest, err := again.Digest()
		require.NoError(t, err)
		assert.Equal(t, pushed.DigestStr(), digest.String())
	})

	t.Run("holds a static program, CA roots and no shell", func(t *testing.T) {
		files := filesOf(t, image)
		assert.ElementsMatch(t,
			[]string{"etc/group", "etc/passwd", "etc/ssl/certs/ca-certificates.crt", "usr/local/bin/cozymigrate"},
			slices.Collect(maps.Keys(files)))
		assert.True(t, x509.NewCertPool().AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"]))
		program, err := elf.NewFile(bytes.NewReader(files["usr/local/bin/cozymigrate"]))
		require.NoError(t, err)
		assert.Nil(t, program.Section(".interp"), "it needs a dynamic loader")
		assert.Equal(t, "65532:65532", config.Config.User)
		assert.Equal(t, []string{"up"}, config.Config.Cmd)
		assert.Equal(t, "v1.2.3", config.Config.Labels["org.opencontainers.image.version"])
	})

	t.Run("the Dockerfiles start it the same way", func(t *testing.T) {
		for _, variant := range []string{"cozymigrate", "cozymigrate-shell"} {
			dockerfile, err := os.ReadFile(filepath.Join(source.Root, "images", variant, "Dockerfile"))
			require.NoError(t, err)
			assert.Contains(t, string(dockerfile), fmt.Sprintf("USER %s\nENTRYPOINT %q\nCMD %q\n", config.Config.User,
				config.Config.Entrypoint, config.Config.Cmd))
		}
	})
}

func filesOf(t *testing.T, image v1.Image) map[string][]byte {
	t.Helper()
	stream := mutate.Extract(image)
	defer stream.Close()
	files, reader := map[string][]byte{}, tar.NewReader(stream)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		assert.Zero(t, header.ModTime.Unix(), header.Name)
		if header.Typeflag != tar.TypeDir {
			files[header.Name], err = io.ReadAll(reader)
			require.NoError(t, err)
		}
	}
}

func TestDist(t *testing.T) {
	if testing.Short() {
		t.Skip("it links the program")
	}
	t.Parallel()
	source := open(t)
	source.ImageRepository = "example.org/mine"
	files, err := source.Dist(t.Context(), []v1.Platform{{OS: runtime.GOOS, Architecture: runtime.GOARCH}})
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))

	binary := fmt.Sprintf("cozymigrate-v1.2.3-%s-%s", runtime.GOOS, runtime.GOARCH)
	out, err := exec.CommandContext(t.Context(), filepath.Join(dir, binary), "version", "-o", "json").Output()
	require.NoError(t, err)
	var build struct{ Version string }
	require.NoError(t, json.Unmarshal(out, &build))
	assert.Equal(t, "v1.2.3", build.Version)

	names := []string{binary, strings.Replace(binary, "cozymigrate", "cozymigrate-test", 1)}
	for _, name := range []string{"cozymigrate", "tenant-storage", "tenant-storage-classes"} {
		names = append(names, name+"-1.2.3.tgz")
		chart, err := loader.Load(filepath.Join(dir, name+"-1.2.3.tgz"))
		require.NoError(t, err)
		assert.Equal(t, "1.2.3", chart.Metadata.Version)
		assert.Equal(t, "v1.2.3", chart.AppVersion(), "the default image tag")
		assert.NotEmpty(t, chart.Templates)
		if name == "cozymigrate" {
			assert.Subset(t, chart.Values["image"], map[string]any{"repository": "example.org/mine"})
		}
	}

	var sums []string
	for _, name := range names {
		sums = append(sums, fmt.Sprintf("%x  %s\n", sha256.Sum256(files[name].Data), name))
	}
	assert.ElementsMatch(t, sums, slices.Collect(strings.Lines(string(files["SHA256SUMS"].Data))))
}

func TestTheVersionIsTheSameEverywhere(t *testing.T) {
	source, err := Open(t.Context(), "")
	require.NoError(t, err)
	for _, name := range []string{"cozymigrate", "tenant-storage", "tenant-storage-classes"} {
		chart, err := loader.Load(source.Chart(name))
		require.NoError(t, err)
		assert.Equal(t, []string{source.Version, source.Version}, []string{chart.Metadata.Version, chart.AppVersion()})
	}
	script := filepath.Join(source.Root, "hack", "release-notes.sh")
	notes, err := exec.CommandContext(t.Context(), script, source.Version).Output()
	require.NoError(t, err)
	assert.NotEmpty(t, notes)
	assert.Error(t, exec.CommandContext(t.Context(), script, "99.0.0").Run(), "a version without notes")
}

func TestVersionMustSuitChartsAndTags(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"latest", "1.2", "1.2.3+build"} {
		_, err := Open(t.Context(), version)
		assert.ErrorContains(t, err, version)
	}
}
