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
  - lll
  - misspell
  - nilnesserr
  - noctx
  - nolintlint
  - revive
  - unconvert
  - usetesting
  settings:
    funlen: {lines: 70, statements: 50}
    lll: {line-length: 140, tab-width: 4}
    gocritic:
      enabled-checks: [initClause] # No call hides in the header of an if or a switch.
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
        # Within the server, each folder lists the others that it may use. A "$" leaves out subfolders.
        config:
          files: ["${base-path}/server/internal/config/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/config
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: the configuration uses nothing else of the server}]
        access:
          files: ["${base-path}/server/internal/access/*.go", "${base-path}/server/internal/access/catalog/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access/catalog
          - github.com/gatehouse/gatehouse/server/internal/config$
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: a decision needs no call and no destination}]
        call:
          files: ["${base-path}/server/internal/call/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access$
          - github.com/gatehouse/gatehouse/server/internal/call
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: a call knows only its request and its verdict}]
        explain-and-streams:
          files: ["${base-path}/server/internal/access/explain/**", "${base-path}/server/internal/access/streams/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config$
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: these only ask a policy about a call}]
        observe:
          files: ["${base-path}/server/internal/observe/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access$
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config
          - github.com/gatehouse/gatehouse/server/internal/observe
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: observers only read a call}]
        stage:
          files: ["${base-path}/server/internal/stage/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access$
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config
          - github.com/gatehouse/gatehouse/server/internal/stage
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: a stage knows no destination}]
        proxy:
          files: ["${base-path}/server/internal/proxy/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access$
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/proxy
          - github.com/gatehouse/gatehouse/server/internal/stage/sanitize
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: the proxy only sends what has been decided}]
        admission:
          files: ["${base-path}/server/internal/admission/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access$
          - github.com/gatehouse/gatehouse/server/internal/admission
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config
          - github.com/gatehouse/gatehouse/server/internal/observe/telemetry
          - github.com/gatehouse/gatehouse/server/internal/proxy
          - github.com/gatehouse/gatehouse/server/internal/stage/sanitize
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: admission knows no destination}]
        destination:
          files: ["${base-path}/server/internal/destination/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access
          - github.com/gatehouse/gatehouse/server/internal/admission
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config
          - github.com/gatehouse/gatehouse/server/internal/destination
          - github.com/gatehouse/gatehouse/server/internal/proxy
          - github.com/gatehouse/gatehouse/server/internal/stage/sanitize
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: only package server imports a feature or the host}]
        feature:
          files: ["${base-path}/server/internal/feature/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config
          - github.com/gatehouse/gatehouse/server/internal/feature/console/activity
          - github.com/gatehouse/gatehouse/server/internal/feature/recording/
          - github.com/gatehouse/gatehouse/server/internal/feature/stored
          - github.com/gatehouse/gatehouse/server/internal/observe/history
          - github.com/gatehouse/gatehouse/server/internal/observe/notices
          - github.com/gatehouse/gatehouse/server/internal/proxy/exitstatus
          - github.com/gatehouse/gatehouse/server/internal/proxy/tunnel
          - github.com/gatehouse/gatehouse/server/internal/proxy/wsframe
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: package server gives a feature what it needs of others}]
        host:
          files: ["${base-path}/server/internal/host/**"]
          list-mode: lax
          allow:
          - github.com/gatehouse/gatehouse/server/internal/access$
          - github.com/gatehouse/gatehouse/server/internal/access/catalog
          - github.com/gatehouse/gatehouse/server/internal/admission/admit
          - github.com/gatehouse/gatehouse/server/internal/call
          - github.com/gatehouse/gatehouse/server/internal/config
          - github.com/gatehouse/gatehouse/server/internal/destination/cluster
          - github.com/gatehouse/gatehouse/server/internal/host
          - github.com/gatehouse/gatehouse/server/internal/proxy/tunnel
          - github.com/gatehouse/gatehouse/server/internal/stage/sanitize
          deny: [{pkg: github.com/gatehouse/gatehouse/server, desc: only package server imports a feature}]
        one-package-decides:
          # The configuration takes the names of the modes, and tests compare the authorizer with a cluster's.
          files: ["!${base-path}/server/internal/access/*.go", "!${base-path}/server/internal/config/*.go", "!$test"]
          deny: [{pkg: github.com/gatehouse/gatehouse/authz, desc: only server/internal/access calls the authorizer}]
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
    # Whoever runs the tests chooses the release of Kubernetes that is fetched and run.
    - path: ^integration/internal/programs/
      linters: [gosec]
      text: "^G70[234]: "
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
