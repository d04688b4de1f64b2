package artifact

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"helm.sh/helm/v3/pkg/chart/loader"
	"sigs.k8s.io/yaml"
)

const placeholderImage = "registry.example.com/cozymigrate"

// Dist returns the files of a release: the programs for each platform, every chart, and SHA256SUMS.
func (s Source) Dist(ctx context.Context, platforms []v1.Platform) (fstest.MapFS, error) {
	files := fstest.MapFS{}
	for _, platform := range platforms {
		for name := range programs {
			binary, err := s.binary(ctx, name, platform)
			if err != nil {
				return nil, err
			}
			file := strings.Join([]string{name, s.Version, platform.OS, platform.Architecture}, "-")
			files[file] = &fstest.MapFile{Data: binary, Mode: 0o755}
		}
	}

	charts, err := os.ReadDir(filepath.Join(s.Root, "charts"))
	if err != nil {
		return nil, err
	}
	for _, chart := range charts {
		packed, err := s.packageChart(chart.Name())
		if err != nil {
			return nil, fmt.Errorf("packaging chart %s: %w", chart.Name(), err)
		}
		files[fmt.Sprintf("%s-%s.tgz", chart.Name(), s.chartVersion())] = &fstest.MapFile{Data: packed}
	}

	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(files[name].Data), name)
	}
	files["SHA256SUMS"] = &fstest.MapFile{Data: sums}
	return files, nil
}

func (s Source) chartVersion() string { return strings.TrimPrefix(s.Version, "v") }

// packageChart does what `helm package` does, without the timestamps.
func (s Source) packageChart(name string) ([]byte, error) {
	chart, err := loader.Load(s.Chart(name))
	if err != nil {
		return nil, err
	}
	chart.Metadata.Version, chart.Metadata.AppVersion = s.chartVersion(), s.Version
	metadata, err := yaml.Marshal(chart.Metadata)
	if err != nil {
		return nil, err
	}
	files := fstest.MapFS{}
	for _, file := range chart.Raw {
		if file.Name == "values.yaml" && s.ImageRepository != "" {
			file.Data = bytes.Replace(file.Data, []byte(placeholderImage), []byte(s.ImageRepository), 1)
		}
		files[path.Join(name, file.Name)] = &fstest.MapFile{Data: file.Data}
	}
	files[path.Join(name, "Chart.yaml")].Data = metadata
	return archive(files)
}
