# A workflow that deploys through Gatehouse with no stored secret. Copy it to .github/workflows/.
# docs/guides/ci.md has the entry of login.workloads that lets it in.
name: deploy
on:
  push:
    branches: [main]
permissions:
  contents: read
  id-token: write
jobs:
  deploy:
    # A runner that has gatehouse and kubectl, and can reach the gateway.
    runs-on: self-hosted
    steps:
    - uses: actions/checkout@v4
    - name: Log in
      # The job's own kubeconfig and cache. Without a CA of its own, the gateway needs no --fingerprint.
      run: |
        export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
        echo "KUBECONFIG=$KUBECONFIG" >> "$GITHUB_ENV"
        XDG_CACHE_HOME="$RUNNER_TEMP" gatehouse login https://gateway.example.com --github-actions --fingerprint "$FINGERPRINT"
      env:
        FINGERPRINT: ${{ vars.GATEHOUSE_FINGERPRINT }}
    - run: kubectl --namespace shop apply -f manifests/
    - if: always()
      run: gatehouse logout
