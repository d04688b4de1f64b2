version: "2"
run:
  timeout: 30m
  build-tags: [promtool]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Imports run one way: migrations, then runner, then internal.
    depguard:
      rules:
        migrations:
          files: ["${base-path}/migrations/**", "${base-path}/examples/**", "!$test"]
          deny:
            - pkg: github.com/cozystack/cozymigrate/internal
              desc: a built-in migration uses only the public API, as an outside author's does
        internal:
          files: ["${base-path}/internal/**"]
          deny:
            - pkg: github.com/cozystack/cozymigrate/runner
              desc: internal knows nothing of migrations
            - pkg: github.com/cozystack/cozymigrate/migrations
              desc: internal knows nothing of migrations
        runner:
          files: ["${base-path}/runner/**", "!$test"]
          deny:
            - pkg: github.com/cozystack/cozymigrate/migrations
              desc: the runner knows no particular migration
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [lll]
        source: "^// \\+kubebuilder:" # A marker cannot be broken.
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/cozystack/cozymigrate]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
