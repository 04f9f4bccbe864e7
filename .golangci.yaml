version: "2"
run:
  tests: true
  build-tags: [release]
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - durationcheck
  - errorlint
  - funlen
  - gochecknoglobals
  - gochecknoinits
  - gocritic
  - gomoddirectives
  - gosec
  - misspell
  - nilnesserr
  - noctx
  - nolintlint
  - revive
  - unconvert
  - usetesting
  settings:
    funlen: {lines: 70, statements: 50}
    nolintlint: {require-explanation: true, require-specific: true}
    gosec:
      excludes:
      - G204 # The lab runs programs that it has chosen.
      - G304 # Files are the ones that the operator names.
    depguard:
      # The layers. Each may also use the leaf packages under internal/, save api.
      rules:
        all:
          deny: [{pkg: k8s.io/kubernetes, desc: it is not a library}]
        api:
          files: ["**/api/v1/**"]
          deny: [{pkg: github.com/gatehouse/gatehouse}]
        leaves:
          files: ["${base-path}/internal/**"]
          list-mode: lax
          allow: [github.com/gatehouse/gatehouse/api, github.com/gatehouse/gatehouse/internal]
          deny: [{pkg: github.com/gatehouse/gatehouse}]
        storage:
          files: ["${base-path}/storage/**"]
          list-mode: lax
          allow: [github.com/gatehouse/gatehouse/api, github.com/gatehouse/gatehouse/internal, github.com/gatehouse/gatehouse/storage]
          deny: [{pkg: github.com/gatehouse/gatehouse}]
        authn:
          files: ["${base-path}/authn/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/api
          - github.com/gatehouse/gatehouse/internal
          - github.com/gatehouse/gatehouse/storage
          - github.com/gatehouse/gatehouse/authn
          deny: [{pkg: github.com/gatehouse/gatehouse}]
        policycache:
          files: ["${base-path}/policycache/**"]
          list-mode: lax
          allow: [github.com/gatehouse/gatehouse/api, github.com/gatehouse/gatehouse/internal]
          deny: [{pkg: github.com/gatehouse/gatehouse}]
        authz:
          files: ["${base-path}/authz/**"]
          list-mode: lax
          allow: [github.com/gatehouse/gatehouse/api, github.com/gatehouse/gatehouse/internal, github.com/gatehouse/gatehouse/policycache]
          deny: [{pkg: github.com/gatehouse/gatehouse}]
  exclusions:
    rules:
    # Tests share fixtures, hold long tables, and play peers that do not care how a write ends.
    - path: _test\.go
      linters: [errcheck, funlen, gochecknoglobals, gosec, bodyclose]
    # The integration tests' harness is test code in all but its file names.
    - path: ^integration/internal/harness/
      linters: [errcheck, funlen, gochecknoglobals, gosec, bodyclose]
    - path: ^integration/internal/harness/
      linters: [revive]
      text: "^exported: exported .* should have comment"
    # They import it with a dot, since nearly every line of theirs uses it.
    - path: ^integration/.*_test\.go
      source: '\. ".*/integration/internal/harness"'
      linters: [revive, staticcheck]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gatehouse/gatehouse]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
