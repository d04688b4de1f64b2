name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - run: make lint

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The compatibility tests build the last release.
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - name: Cache the control plane
        uses: actions/cache@v4
        with:
          path: ~/.cache/cozymigrate
          key: control-plane-${{ runner.arch }}-${{ hashFiles('internal/testbed/controlplane.sum') }}
      - run: .ci/run test test-alerts

  release:
    if: github.ref_type == 'tag'
    needs: [lint, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          check-latest: true
      - name: Take the version from the tag, and the notes from the changelog
        run: |
          version="${GITHUB_REF_NAME#v}"
          hack/release-notes.sh "$version" > "$RUNNER_TEMP/notes.md"
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - run: make dist IMAGE="$REPOSITORY"
      - name: Start the Linux binaries
        run: |
          sudo apt-get update && sudo apt-get install -y qemu-user
          "dist/release/cozymigrate-$VERSION-linux-amd64" version
          qemu-aarch64 "dist/release/cozymigrate-$VERSION-linux-arm64" version
      - name: Push the image and the charts
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          make image PUSH="$REPOSITORY"
          for chart in dist/release/*.tgz; do
            helm push "$chart" "oci://$REPOSITORY/charts"
          done
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file "$RUNNER_TEMP/notes.md" dist/release/*
