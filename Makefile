VERSION ?= $(shell git describe --tags 2>/dev/null || echo dev)
BENCH ?= .
BINDIR ?= $(or $(shell go env GOBIN),$(shell go env GOPATH)/bin)

# Every Go command gets the same flags, so that all share one build cache.
# Leaving out debug data and collecting less often make a cold build a third faster.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -gcflags=all=-dwarf=false
export GOGC := 400

MODULE := github.com/kubectl-gpu/kubectl-gpu
TOOLS := $(CURDIR)/.cache/bin
LDFLAGS := -s -w -X $(MODULE)/api/version.stamped=$(VERSION)
KUBE_VERSION = $(shell go list -m -f '{{.Version}}' k8s.io/kubernetes)
KUBE_LDFLAGS = -s -w $(foreach p,k8s.io/component-base/version k8s.io/client-go/pkg/version,\
	-X $p.gitVersion=$(KUBE_VERSION) -X $p.gitMajor=1 -X $p.gitMinor=$(word 2,$(subst ., ,$(KUBE_VERSION))))
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
CONTROLLER_GEN := sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build install demo sandbox sandbox-down sandbox-tools test-tools test lint generate bench soak

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the plugin and the components into bin/
	@echo "Building kubectl gpu..."
	@go build -ldflags '$(LDFLAGS)' -o bin/ ./plugin/kubectl-gpu ./scheduler ./webhook ./controller
	@ln -sf kubectl-gpu bin/kubectl_complete-gpu
	@GOOS=linux go build -ldflags '$(LDFLAGS)' -o bin/ ./sidecar

install: ## Install the plugin into BINDIR (Go's own, by default)
	GOBIN='$(BINDIR)' go install -ldflags '$(LDFLAGS)' ./plugin/kubectl-gpu
	ln -sf kubectl-gpu '$(BINDIR)/kubectl_complete-gpu'

demo: sandbox-tools build ## Start the sandbox cluster and show the main job
	@'$(TOOLS)/sandbox' demo

sandbox: sandbox-tools build ## Start the sandbox cluster, or reload it after a change
	@'$(TOOLS)/sandbox' up

sandbox-down: ## Stop the sandbox cluster and remove it
	@test ! -d .sandbox || '$(TOOLS)/sandbox' down

test: test-tools build ## Run every test: pure, on a real API server, and on real kubelets
	RAPID_SEED=1 go test ./...
	go test -count=1 -p=1 -parallel=6 -timeout=20m ./e2e/...

lint: .cache/bin/golangci-lint ## Run the linters and go vet
	'$(TOOLS)/golangci-lint' run ./... ./e2e/...
	go vet -tags bench ./... ./e2e/...

generate: .cache/bin/controller-gen ## Write the generated files
	'$(TOOLS)/controller-gen' object crd paths=./api/v1alpha1 output:crd:dir=manifests/crds
	go run ./e2e/cmd/reference > docs/commands.md

bench: test-tools build ## Measure against the peers, side by side
	go test -run '^$$' -bench . -benchtime 500x ./scheduler/planner
	go test -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h ./e2e/bench

soak: test-tools build ## Run the long property, fuzz and fault tests
	e2e/soak

sandbox-tools:
	@e2e/install-packages
	@$(MAKE) -s .cache/control-plane
	@go build -ldflags '-s -w' -o '$(TOOLS)/' ./e2e/cmd/sandbox
	@$(MAKE) -s .cache/$$('$(TOOLS)/sandbox' needs)

test-tools:
	@e2e/install-packages test
	@$(MAKE) -s sandbox-tools .cache/kwok

.cache/control-plane: e2e/go.sum
	@echo "Building Kubernetes $(KUBE_VERSION) and etcd (once; about 6 minutes on 2 cores)..."
	@go build -ldflags '$(KUBE_LDFLAGS)' -o '$(TOOLS)/' $(addprefix k8s.io/kubernetes/cmd/,kube-apiserver kube-controller-manager kube-scheduler kubectl) \
		go.etcd.io/etcd/server/v3 github.com/kubernetes-csi/external-snapshotter/v8/cmd/snapshot-controller
	@mv '$(TOOLS)/server' '$(TOOLS)/etcd'
	@cat "$$(go list -m -f '{{.Dir}}' github.com/kubernetes-csi/external-snapshotter/client/v8)"/config/crd/snapshot.*.yaml > .cache/snapshot-crds.yaml
	@touch $@

.cache/nodes: e2e/go.sum
	@echo "Building the kubelet, containerd and CoreDNS (once; about 2 minutes)..."
	@go build -ldflags '$(KUBE_LDFLAGS)' -tags no_btrfs,no_devmapper,no_zfs -o '$(TOOLS)/' k8s.io/kubernetes/cmd/kubelet ./e2e/coredns \
		$(addprefix github.com/containerd/containerd/v2/cmd/,containerd containerd-shim-runc-v2 ctr)
	@touch $@

.cache/kwok: e2e/go.sum
	@echo "Building kwok (once)..."
	@go build -ldflags '-s -w' -o '$(TOOLS)/' sigs.k8s.io/kwok/cmd/kwok
	@touch $@

.cache/bin/golangci-lint:
	GOBIN='$(TOOLS)' go install $(GOLANGCI_LINT)

.cache/bin/controller-gen:
	GOBIN='$(TOOLS)' go install $(CONTROLLER_GEN)
