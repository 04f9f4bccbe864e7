MODULE := github.com/gatehouse/gatehouse

.PHONY: build demo lab test test-unit cover test-versions test-release soak stress bench bench-history
.PHONY: dist charts image check-tag release publish lint generate check-generated check-console

build:
	go build -o bin/gatehouse ./cmd/gatehouse

demo:
	go build -o bin/demo ./integration/cmd/demo
	@exec bin/demo

# The clusters and the identity provider for docs/tutorial.md. Its test starts the same ones.
lab:
	go test -c -o bin/lab ./integration/cluster
	@cd integration/cluster && exec ../../bin/lab -test.run '^TestTheTutorial$$' -test.timeout 0 -lab

# The packages whose tests run outside programs, and all the others.
INTEGRATION = ./integration/standalone ./integration/cluster ./integration/load
UNIT = $(filter-out $(INTEGRATION:.%=$(MODULE)%),$(shell go list ./...))

# One package at a time: each keeps two cores busy, and the test of faults needs the machine to itself.
INTEGRATION_FLAGS = -count=1 -p 1 -parallel 4 -timeout 30m

test-unit:
	@go test $(UNIT)

# The integration tests are clients, so there the race detector is in the gateway that they run.
test:
	go run ./integration/cmd/programs
	@go run ./integration/cmd/programs chromium || echo "The tests that need a browser will fail." >&2
	@go test -race -count=1 $(UNIT)
	GATEHOUSE_RACE=1 go test $(INTEGRATION_FLAGS) $(INTEGRATION)

RUN = .
COVER_DIR = $(CURDIR)/.lab/cover
COVER_FLAGS = -run '$(RUN)' -covermode atomic -coverpkg ./...

# The tests and every gateway that they run leave their counters in one folder. Failed tests still get a report.
cover:
	@rm -rf '$(COVER_DIR)' && mkdir -p '$(COVER_DIR)/counters'
	@status=0; export GATEHOUSE_COVERDIR='$(COVER_DIR)/counters'; \
	go test -count=1 $(COVER_FLAGS) $(UNIT) -args -test.gocoverdir="$$GATEHOUSE_COVERDIR" >'$(COVER_DIR)/tests.log' || status=1; \
	go test $(INTEGRATION_FLAGS) $(COVER_FLAGS) $(INTEGRATION) -args -test.gocoverdir="$$GATEHOUSE_COVERDIR" \
		>>'$(COVER_DIR)/tests.log' || status=1; \
	.ci/cover-report '$(COVER_DIR)' || status=1; \
	[ $$status = 0 ] || echo "Something failed; see $(COVER_DIR)/tests.log." >&2; exit $$status

# The oldest release that is supported. make test runs the same on the newest.
OLD_KUBERNETES = 1.30.3

test-versions:
	GATEHOUSE_KUBERNETES=$(OLD_KUBERNETES) go test $(INTEGRATION_FLAGS) -v ./integration/cluster \
		-run '^(TestEveryClientSeesThroughTheGatewayWhatItSeesDirectly|TestThePolicyCacheAgreesWithTheAPIServer|TestTheLabRunsTheReleaseThatWasAskedFor)$$'

# Apart from the others, since it compiles everything again with other flags.
test-release:
	go test -count=1 -timeout 90m -tags release -v -run '^TestRelease' ./integration/release

soak:
	go test -count=1 -timeout 20m -v -run TestFaults ./integration/load -soak 10m

STRESS = 5s

stress:
	go test -count=1 -timeout 60m -v -run TestStress ./integration/load -stress $(STRESS)

BENCH = .

bench:
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 90m -v ./integration/load

# Ten million events on each database take some gigabytes of disk.
bench-history:
	go test -run '^$$' -bench History -benchtime 1x -timeout 60m ./server/internal/feature/auditor

# The tag of this commit, or else its time and hash, as Go words them.
git-version = $(shell git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null || \
	TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h 2>/dev/null)
VERSION = $(git-version)$(if $(shell git status --porcelain 2>/dev/null),-dirty)
COMMIT = $(shell git rev-parse HEAD 2>/dev/null)
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
PLATFORMS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

dist:
	go run ./deploy/internal/dist -version '$(VERSION)' -commit '$(COMMIT)' -time '$(SOURCE_DATE_EPOCH)' $(PLATFORMS)

IMAGE = gatehouse:$(VERSION)
IMAGE_BUILD = docker build

image:
	$(IMAGE_BUILD) --build-arg 'VERSION=$(VERSION)' --build-arg 'COMMIT=$(COMMIT)' --tag '$(IMAGE)' .

# Where a release's image and charts are published.
REGISTRY = ghcr.io/gatehouse
HELM = "$$(go run ./integration/cmd/programs helm)"
CHARTS = gatehouse gatehouse-connector

# A packaged chart has the release's version, and its image as the default.
charts:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; for chart in $(CHARTS); do \
		cp -R deploy/helm/$$chart "$$work"; cp LICENSE "$$work/$$chart"; \
		sed -e '/^image:/,/^[a-z]/{' -e 's|repository: ""|repository: $(REGISTRY)/gatehouse|' -e 's|tag: ""|tag: $(VERSION)|' -e '}' \
			deploy/helm/$$chart/values.yaml >"$$work/$$chart/values.yaml"; \
		$(HELM) package "$$work/$$chart" --version '$(VERSION:v%=%)' --app-version '$(VERSION)' --destination dist; \
	done

# A commit may have several tags, such as v1.2.3-rc.1 and v1.2.3. VERSION= says which one to release.
check-tag:
	@git describe --tags --exact-match --match '$(VERSION)' >/dev/null 2>&1 && test -z "$$(git status --porcelain)" && \
		echo '$(VERSION)' | grep -Eq '^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$$' || \
		{ echo "A release needs a clean checkout of a tag such as v1.2.3. The version is $(VERSION); see git status." >&2; exit 1; }

# All files of a release, in dist/. It publishes nothing.
release: check-tag
	rm -rf dist
	$(MAKE) --no-print-directory dist charts
	cd dist && sha256sum *.tgz >>SHA256SUMS

# It needs docker with buildx, and gh. The release's page comes last, so that nothing on it points at what is missing.
publish: release
	$(MAKE) --no-print-directory image IMAGE='$(REGISTRY)/gatehouse:$(VERSION)' \
		IMAGE_BUILD='docker buildx build --platform linux/amd64,linux/arm64 --push'
	set -e; for chart in dist/*.tgz; do $(HELM) push "$$chart" 'oci://$(REGISTRY)/charts'; done
	gh release create '$(VERSION)' --verify-tag --generate-notes $(if $(findstring -,$(VERSION)),--prerelease) dist/*

# The linter's cache holds absolute paths. One that two checkouts share reports the other's files, which no exclusion matches.
lint: check-console
	"$$(go run ./integration/cmd/programs actionlint)" .github/workflows/*.yaml deploy/examples/github-actions.yaml
	go vet -tags release ./...
	GOLANGCI_LINT_CACHE='$(CURDIR)/.lab/lint-cache' "$$(go run ./integration/cmd/programs golangci-lint)" run ./...

check-console:
	"$$(go run ./integration/cmd/programs node)" "$$(go run ./integration/cmd/programs typescript)/bin/tsc" \
		-p server/internal/feature/console/jsconfig.json

# Packages of other modules whose types the own API serves or embeds.
SERVED := k8s.io/api/rbac/v1 k8s.io/api/authentication/v1 \
	k8s.io/apimachinery/pkg/apis/meta/v1 k8s.io/apimachinery/pkg/runtime k8s.io/apimachinery/pkg/version

generate:
	go tool deepcopy-gen --go-header-file /dev/null --output-file zz_generated.deepcopy.go ./api/v1
	go tool openapi-gen --go-header-file /dev/null --report-filename /dev/null \
		--output-dir server/internal/destination/ownapi/openapi --output-pkg $(MODULE)/server/internal/destination/ownapi/openapi \
		--output-file zz_generated.openapi.go --output-model-name-file zz_generated.model_name.go \
		$(addprefix --readonly-pkg ,$(SERVED)) ./api/v1 $(SERVED)

generated-sums = find . -name 'zz_generated.*' -exec cksum {} + | sort

check-generated:
	go mod tidy -diff
	@before="$$($(generated-sums))" && $(MAKE) --no-print-directory generate && \
		if [ "$$before" != "$$($(generated-sums))" ]; then \
			echo "Generated code was out of date and has been rewritten; commit it." >&2; exit 1; fi
