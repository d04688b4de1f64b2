// Package artifact builds what the project ships. The same source and Go version give the same bytes.
package artifact

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/Masterminds/semver/v3"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"helm.sh/helm/v3/pkg/chart/loader"
)

const module = "github.com/cozystack/cozymigrate"

// buildTags leave out four of yq's file formats, which no expression can reach. They weigh 3 MB.
const buildTags = "yq_nohcl,yq_noini,yq_nolua,yq_notoml"

// Source is a checkout, and the version to stamp on what is built from it.
type Source struct {
	Root, Version string
	// ImageRepository, if set, replaces the placeholder in the values of the packaged chart.
	ImageRepository string
}

// Open finds the checkout around the working directory. An empty version means the chart's appVersion.
func Open(ctx context.Context, version string) (Source, error) {
	own, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module+"/hack/release").Output()
	if err != nil {
		return Source{}, fmt.Errorf("finding the checkout of %s: %w", module, err)
	}
	s := Source{Root: filepath.Join(strings.TrimSpace(string(own)), "..", ".."), Version: version}
	if version == "" {
		chart, err := loader.Load(s.Chart("cozymigrate"))
		if err != nil {
			return Source{}, err
		}
		s.Version = chart.AppVersion()
	}
	if parsed, err := semver.StrictNewVersion(strings.TrimPrefix(s.Version, "v")); err != nil || parsed.Metadata() != "" {
		return Source{}, fmt.Errorf("version %q cannot name both a chart and an image; use one such as 1.2.3 or 1.2.3-rc.1",
			s.Version)
	}
	return s, nil
}

// Chart is the folder of a chart.
func (s Source) Chart(name string) string { return filepath.Join(s.Root, "charts", name) }

// programs are the main packages by the name of their binary. Only cozymigrate is in the image.
var programs = map[string]string{"cozymigrate": ".", "cozymigrate-test": "./runner/runnertest/cmd/cozymigrate-test"}

// binary compiles one of the programs, statically.
func (s Source) binary(ctx context.Context, name string, platform v1.Platform) ([]byte, error) {
	dir, err := os.MkdirTemp("", "cozymigrate-build")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	binary := filepath.Join(dir, name)
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags", buildTags, "-o", binary,
		"-ldflags", "-s -w -X "+module+"/internal/build.version="+s.Version, programs[name])
	cmd.Dir = s.Root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Architecture)
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building %s for %s: %w\n%s", name, platform, err, out)
	}
	return os.ReadFile(binary)
}
