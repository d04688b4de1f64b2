.PHONY: demo image dist

# VERSION defaults to the appVersion of charts/cozymigrate.
RELEASE_FLAGS = $(if $(VERSION),-version $(VERSION)) $(if $(PLATFORMS),-platforms $(PLATFORMS))

demo: control-plane ## Show two upgrades on real control planes (KEEP=1 leaves them up)
	@go -C e2e run ./demo $(if $(KEEP),-keep)

image: ## Build the OCI image into dist/image, with no Docker (PUSH=REPOSITORY pushes it)
	go -C hack/release run . image $(RELEASE_FLAGS) $(if $(PUSH),-push $(PUSH))

dist: ## Build binaries, charts and checksums into dist/release (IMAGE=REPOSITORY is the chart's image)
	go -C hack/release run . dist $(RELEASE_FLAGS) $(if $(IMAGE),-image $(IMAGE))
