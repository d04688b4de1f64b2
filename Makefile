# One set of build settings for tests, tools and releases, so that they share Go's build cache.
export CGO_ENABLED ?= 0
export GOFLAGS += -trimpath

# $(call tool,FOLDER,NAME) is the path of a tool pinned in hack/tools, built on first use.
tool = "$$(go -C hack/tools/$(1) tool -n $(2))"
CONTROLLER_GEN = $(call tool,controller-gen,controller-gen)

.DEFAULT_GOAL := help
.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*/\1/p' Makefile)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build ./cozymigrate
	go build .

test: control-plane ## Run every test, with a seeded sample of the faults
	go test -timeout 40m -parallel 4 $(TESTFLAGS) ./...

lint: ## Run go vet and golangci-lint
	go vet ./...
	$(call tool,lint,golangci-lint) run

generate: ## Regenerate the CRDs and the reference pages
	$(CONTROLLER_GEN) crd paths=./runner/internal/api output:crd:dir=charts/cozymigrate/files/crds
	go -C hack/tools/controller-gen tool controller-gen crd:maxDescLen=0 paths=github.com/fluxcd/helm-controller/api/v2 output:crd:dir=$(CURDIR)/e2e/internal/platform
	go run ./hack/chartref
	go run ./hack/cliref

control-plane: ## Build and cache etcd, kube-apiserver and kube-controller-manager (minutes, once)
	@go run ./hack/controlplane >/dev/null

-include release.mk
