VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X panacea/internal/version.Version=$(VERSION)

.PHONY: build test cover lint e2e ec2 ec2-test package docs soak demo bench

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

# The race detector needs a C compiler; without one the tests still run.
test:
	go test -trimpath $(if $(filter 1,$(shell go env CGO_ENABLED)),-race) ./...

# Statement coverage of the unit tests, with each package credited for the tests of others.
cover:
	go test -trimpath -coverpkg ./... -coverprofile cover.out ./...
	go tool cover -html cover.out -o cover.html
	go tool cover -func cover.out | tail -n 1

lint:
	CGO_ENABLED=0 go build -trimpath ./...
	CGO_ENABLED=0 go vet -trimpath -tags e2e,bench ./...
	CGO_ENABLED=0 golangci-lint run
	cd cmd/panacea-provider-ec2 && CGO_ENABLED=0 golangci-lint run

# These tests mostly wait, so more run at once than there are cores. They need .ci/packages.
E2E := CGO_ENABLED=0 go test -trimpath -tags e2e -count 1 -p 3 -parallel 8 -timeout 15m
# eightsites and overlay raise their priority, so only tests with long timeouts run beside them. The longest start first.
# All that add network interfaces belong here, and dashboard does not: Chromium drops its requests when one appears.
FIRST := $(addprefix panacea/e2e/,eightsites install overlay drivers monitoring security providers)
e2e: build ec2-test
	CGO_ENABLED=0 go test -trimpath -count 1 -run Simulation ./controller/pool -sim.steps 1000000
	$(E2E) $(FIRST)
	$(E2E) ./e2e/site $(filter-out $(FIRST),$(shell go list -tags e2e ./e2e/...))

# Static archives, .deb and .rpm packages. It needs GNU tar.
ARCHES ?= amd64 arm64
DIST ?= dist
package:
	for arch in $(ARCHES); do VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' DIST='$(DIST)' deploy/package/build.sh $$arch || exit; done

# The EC2 plug-in is a module of its own. Its SDK compiles faster unoptimised, and only ever waits.
EC2_FLAGS := -trimpath -gcflags 'github.com/aws/aws-sdk-go-v2/service/ec2=-N -l -dwarf=false'
EC2_DIR ?= bin
ec2:
	CGO_ENABLED=0 go -C cmd/panacea-provider-ec2 build $(EC2_FLAGS) -ldflags '$(LDFLAGS)' -o $(abspath $(EC2_DIR))/ .

ec2-test:
	CGO_ENABLED=0 go -C cmd/panacea-provider-ec2 test $(EC2_FLAGS) -vet=off .

docs:
	PANACEA_WRITE_DOCS=1 go test -trimpath -count 1 -run Reference ./internal/config ./controller/apiserver ./cmd/panaceactl/...

SOAK ?= 30m
soak: build
	CGO_ENABLED=0 go test -trimpath -tags e2e -count 1 -v -timeout 0 -run Soak ./e2e/faults -soak $(SOAK)

# LEAK is memory, threads, fds or slow. SITES=3 shows a federation instead.
LEAK ?= memory
SITES ?= 1
demo:
	@echo 'Building the controller, the agent and a leaky service...'
	@CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/panacea-controller ./cmd/panacea-agent ./cmd/panaceactl ./cmd/panacea-lab
	@bin/panacea-lab demo --leak $(LEAK) --sites $(SITES) $(DEMO_FLAGS)

# BENCH picks one directory of e2e/bench. They need e2e/bench/packages, and an idle machine.
# DATA is a directory of recordings and traces: see docs/benchmarks.md.
BENCH ?= ...
bench: build
	DATA='$(abspath $(DATA))' CGO_ENABLED=0 go test -trimpath -tags bench -count 1 -p 1 -v -timeout 2h ./e2e/bench/$(BENCH)
	$(if $(filter ... overlay,$(BENCH)),CGO_ENABLED=0 go test -trimpath -tags bench -count 1 -p 1 -v -timeout 2h -run TestLong ./overlay/...)
	$(if $(filter ... forecasts,$(BENCH)),CGO_ENABLED=0 go test -trimpath -count 1 -v -run 200Generations -bench . ./predictor/online -every-service)
	$(if $(filter ... forecasts,$(BENCH)),CGO_ENABLED=0 go test -trimpath -run - -bench . ./predictor)
