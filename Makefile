MODULE := github.com/gatehouse/gatehouse

.PHONY: build demo test lint generate check-generated

build:
	go build -o bin/gatehouse ./cmd/gatehouse

demo:
	go build -o bin/demo ./integration/cmd/demo
	@exec bin/demo

test:
	go run ./integration/cmd/programs
	go test -race -count=1 -parallel 4 -timeout 15m ./...

lint:
	go vet ./...
	"$$(go run ./integration/cmd/programs golangci-lint)" run ./...

# Packages of other modules whose types the own API serves or embeds.
SERVED := k8s.io/api/rbac/v1 k8s.io/api/authentication/v1 \
	k8s.io/apimachinery/pkg/apis/meta/v1 k8s.io/apimachinery/pkg/runtime k8s.io/apimachinery/pkg/version

generate:
	go tool deepcopy-gen --go-header-file /dev/null --output-file zz_generated.deepcopy.go ./api/v1
	go tool openapi-gen --go-header-file /dev/null --report-filename /dev/null \
		--output-dir server/internal/ownapi/openapi --output-pkg $(MODULE)/server/internal/ownapi/openapi \
		--output-file zz_generated.openapi.go --output-model-name-file zz_generated.model_name.go \
		$(addprefix --readonly-pkg ,$(SERVED)) ./api/v1 $(SERVED)

generated-sums = find . -name 'zz_generated.*' -exec cksum {} + | sort

check-generated:
	go mod tidy -diff
	@before="$$($(generated-sums))" && $(MAKE) --no-print-directory generate && \
		if [ "$$before" != "$$($(generated-sums))" ]; then \
			echo "Generated code was out of date and has been rewritten; commit it." >&2; exit 1; fi
