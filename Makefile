VERSION ?= $(shell git describe --tags 2>/dev/null || echo v0.0.0-dev)
REPOSITORY ?= https://github.com/kubectl-gpu/kubectl-gpu
REGISTRY ?= localhost/kubectl-gpu
ARCHES ?= amd64 arm64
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
KREW := sigs.k8s.io/krew/cmd/krew@v0.4.3
BUILDKIT := github.com/moby/buildkit
RELEASE = go run ./e2e/cmd/release -version '$(VERSION)' -repository '$(REPOSITORY)' -registry '$(REGISTRY)' -arches '$(ARCHES)' -ldflags '$(LDFLAGS)'

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build install demo sandbox sandbox-down sandbox-tools test-tools test test-oldest lint generate bench soak release push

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
	go test -count=1 -p=2 -parallel=6 -timeout=20m ./e2e/...

test-oldest: test-tools build .cache/kubernetes-1.34 ## Run the API server's tests on Kubernetes 1.34 (needs micromamba)
	KUBERNETES_SERVER_DIR='$(CURDIR)/.cache/kubernetes-1.34/bin' go test -count=1 -parallel=6 -timeout=20m ./e2e/apitest

lint: .cache/bin/golangci-lint ## Run the linters and go vet
	'$(TOOLS)/golangci-lint' run ./... ./e2e/...
	go vet -tags bench,soak ./... ./e2e/...

generate: .cache/bin/controller-gen ## Write the generated files
	'$(TOOLS)/controller-gen' object crd paths=./api/v1alpha1 output:crd:dir=manifests/crds
	go run ./e2e/cmd/reference

bench: test-tools build ## Measure against the peers, side by side
	go test -run '^$$' -bench . -benchtime 500x ./scheduler/planner
	go test -run '^$$' -bench . -benchtime 1x ./scheduler/slicer
	go test -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h ./e2e/bench

soak: test-tools build .cache/bin/krew .cache/bin/buildkitd .cache/helm .cache/pytorch ## Run the long tests: properties, fuzzing, faults, PyTorch, BuildKit and each way to install
	e2e/soak

release: ## Write the plugin, images, manifests and chart to dist/
	@$(RELEASE)

push: ## Push the images to REGISTRY, and write manifests and a chart that name them to dist/
	@test '$(origin REGISTRY)' != file || { echo "Name your registry: make push REGISTRY=registry.example.com/kubectl-gpu" >&2; exit 2; }
	@$(RELEASE) -push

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

.cache/bin/krew:
	GOBIN='$(TOOLS)' go install $(KREW)

# Its go.mod has lines that `go install` refuses, so it is built as a dependency.
.cache/bin/buildkitd:
	rm -rf .cache/buildkit && mkdir -p .cache/buildkit
	cd .cache/buildkit && export GOWORK=off && go mod init buildkit && go get $(BUILDKIT)@v0.35.1 && \
		go build -mod=mod -ldflags '-s -w' -o '$(TOOLS)/' $(BUILDKIT)/cmd/buildctl $(BUILDKIT)/cmd/buildkitd

.cache/kubernetes-1.34: PACKAGE := kubernetes-server=1.34.3
.cache/helm: PACKAGE := kubernetes-helm=4.2.0
.cache/pytorch: PACKAGE := pytorch-cpu=2.13.0 'libblas=*=*openblas'
.cache/kubernetes-1.34 .cache/helm .cache/pytorch:
	@command -v micromamba >/dev/null || { echo "This needs micromamba, for conda-forge's $(PACKAGE): see https://mamba.readthedocs.io" >&2; exit 1; }
	micromamba create -qy -p '$(CURDIR)/$@' -c conda-forge $(PACKAGE)
