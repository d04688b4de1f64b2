// Release builds the image or the release files into dist. `make image` and `make dist` run it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/cozystack/cozymigrate/hack/release/artifact"
)

var defaultPlatforms = map[string]string{
	"image": "linux/amd64,linux/arm64",
	"dist":  "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64",
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 || defaultPlatforms[args[0]] == "" {
		return errors.New("usage: release image|dist [flags]")
	}
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	version := flags.String("version", "", "the version to stamp (default: the chart's appVersion)")
	list := flags.String("platforms", defaultPlatforms[args[0]], "what to build for")
	repository := flags.String("push", "", "a repository to push the image to")
	defaultImage := flags.String("image", "", "the image.repository of the packaged chart")
	_ = flags.Parse(args[1:]) // it exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	source, err := artifact.Open(ctx, *version)
	if err != nil {
		return err
	}
	source.ImageRepository = *defaultImage
	var platforms []v1.Platform
	for platform := range strings.SplitSeq(*list, ",") {
		system, architecture, ok := strings.Cut(platform, "/")
		if !ok {
			return fmt.Errorf("platform %q is not of the form linux/amd64", platform)
		}
		platforms = append(platforms, v1.Platform{OS: system, Architecture: architecture})
	}
	fmt.Fprintf(os.Stderr, "Building %s for %s. The first build for a platform takes minutes.\n", source.Version, *list)
	if args[0] == "dist" {
		return dist(ctx, source, platforms)
	}
	return image(ctx, source, platforms, *repository)
}

func dist(ctx context.Context, source artifact.Source, platforms []v1.Platform) error {
	files, err := source.Dist(ctx, platforms)
	if err != nil {
		return err
	}
	dir := filepath.Join(source.Root, "dist", "release")
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.CopyFS(dir, files); err != nil {
		return err
	}
	fmt.Printf("%s", files["SHA256SUMS"].Data)
	return nil
}

func image(ctx context.Context, source artifact.Source, platforms []v1.Platform, repository string) error {
	index, err := source.Index(ctx, platforms)
	if err != nil {
		return err
	}
	if err := writeLayout(filepath.Join(source.Root, "dist", "image"), index, source.Version); err != nil {
		return err
	}
	var result fmt.Stringer
	if repository == "" {
		result, err = index.Digest()
	} else {
		result, err = source.Push(ctx, index, repository)
	}
	if err != nil {
		return err
	}
	fmt.Println(result)
	return nil
}

func writeLayout(dir string, index v1.ImageIndex, tag string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag}))
}
