# One set of build settings for tests, tools and releases, so that they share Go's build cache.
export CGO_ENABLED ?= 0
export GOFLAGS += -trimpath

# $(call tool,FOLDER,NAME) is the path of a tool pinned in hack/tools, built on first use.
tool = "$$(go -C hack/tools/$(1) tool -n $(2))"
CONTROLLER_GEN = $(call tool,controller-gen,controller-gen)
GENERATED = charts/cozymigrate/files/crds/* internal/testbed/*.yaml docs/*-reference.md docs/migration.schema.json

# e2e and hack/release are modules of their own, so that whoever imports runner does not resolve their dependencies.
# $(call each,COMMAND) runs a command in every module, and fails at the end if it failed in any.
MODULES = . hack/release e2e
each = failed=0; for module in $(MODULES); do (cd $$module && $(1)) || failed=1; done; exit $$failed

.DEFAULT_GOAL := help
.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*/\1/p' Makefile)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build ./cozymigrate
	go build .

# The servers and the compiler spend a quarter of their time collecting garbage otherwise. The program under test and
# the benchmarks keep Go's default.
test chaos lint: export GOGC ?= 300

# -count 1, because Go's test cache does not know of the binary that the tests build.
test: control-plane ## Run every test, with a seeded sample of the faults
	$(call each,go test -count 1 -timeout 40m -parallel 4 $(TESTFLAGS) ./...)

# The detector needs cgo. The tools that the tests build do not, and would otherwise be compiled a second time.
test-race: ## Run every test with the race detector, in the tests and in the program
	CGO_ENABLED=1 $(MAKE) test TESTFLAGS='-race -exec "env CGO_ENABLED=0" $(TESTFLAGS)'

test-alerts: ## Test the chart's alerts (needs Prometheus's promtool on PATH)
	go -C e2e test -count 1 -tags promtool -run TestAlerts ./charts

chaos: control-plane ## Try every fault at every write
	go -C e2e test -count 1 -timeout 3h -parallel 4 -v ./chaos -faults 0
	go -C e2e test -count 1 -timeout 1h ./simulation -scenarios 200
	go test -count 1 -timeout 1h ./migrations/cozystack -sweep-all
	go -C e2e test -count 1 -timeout 1h ./cozystack -run Killed -faults 0

# The figures depend on the versions of etcd and Kubernetes, so they are taken on the pinned ones.
bench: export COZYMIGRATE_CONTROL_PLANE ?= build

# Those with the closest bounds go first, so that a miss shows early.
bench: control-plane ## Measure speed and memory against baselines
	go -C e2e test -vet=off -timeout 2h -p 1 -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -v \
		./rebind ./verbs ./cozystack ./storageversion ./files ./helm ./fleet

lint: ## Run go vet, golangci-lint and actionlint, and check that generated files are current
	$(call each,go vet ./...)
	lint=$(call tool,lint,golangci-lint); $(call each,"$$lint" run)
	$(call tool,actionlint,actionlint)
	@before=$$(cksum $(GENERATED)) && $(MAKE) -s generate && [ "$$before" = "$$(cksum $(GENERATED))" ] || \
		{ echo "Generated files were out of date. Run make generate and commit the result." >&2; exit 1; }

generate: ## Regenerate the CRDs, the reference pages and the JSON Schema
	$(CONTROLLER_GEN) crd paths=./runner/internal/api output:crd:dir=charts/cozymigrate/files/crds
	cd hack/tools/controller-gen && go tool controller-gen crd:maxDescLen=0 paths=github.com/fluxcd/helm-controller/api/v2 output:crd:dir=$(CURDIR)/internal/testbed
	go run ./hack/chartref
	go build -o bin/ . && hack/cliref.sh bin/cozymigrate > docs/cli-reference.md
	bin/cozymigrate validate --schema > docs/migration.schema.json

new-migration: ## Add a migration and its test (NAME=drop-old-label, and YAML=DIR for a file in that folder)
	@go run ./hack/newmigration $(if $(YAML),-yaml "$(YAML)") "$$NAME"

control-plane: ## Find, install or build etcd and Kubernetes for the tests, and say which
	@go run ./hack/controlplane >/dev/null

-include release.mk
