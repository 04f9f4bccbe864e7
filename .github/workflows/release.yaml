# Publishes a release when a tag such as v1.2.3 is pushed. The steps are make targets, so they can be tried on a local tag.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read
concurrency: release
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
    - uses: actions/checkout@v4
      with:
        # The release tests clone this checkout.
        fetch-depth: 0
        persist-credentials: false
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod, cache: false}
    - run: make check-tag VERSION="$GITHUB_REF_NAME"
    - run: sudo apt-get update && sudo apt-get install --yes buildah
    # The tests need unprivileged user namespaces.
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - run: .ci/run
    - run: make test-versions soak
    # buildah must mount, and change to the image's user.
    - run: sudo git config --system safe.directory '*' && sudo env "PATH=$PATH" make test-release
  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
      with: {fetch-depth: 0, persist-credentials: false}
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod, cache: false}
    # Helm uses Docker's login too.
    - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
    - run: docker buildx create --use
    - run: make publish VERSION="$GITHUB_REF_NAME"
