# A job that deploys through Gatehouse with no stored secret. Copy it into .gitlab-ci.yml.
# docs/guides/ci.md has the entry of login.workloads that lets it in.
deploy:
  # A runner that has gatehouse and kubectl, and can reach the gateway.
  tags: [deploy]
  rules:
  - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == "main"
  id_tokens:
    GATEHOUSE_ID_TOKEN:
      aud: https://gateway.example.com
  variables:
    # The job's own kubeconfig and cache.
    KUBECONFIG: $CI_PROJECT_DIR/.gatehouse/kubeconfig
    XDG_CACHE_HOME: $CI_PROJECT_DIR/.gatehouse
  script:
  # Without a CA of its own, the gateway needs no --fingerprint.
  - gatehouse login https://gateway.example.com --token-env GATEHOUSE_ID_TOKEN --fingerprint "$GATEHOUSE_FINGERPRINT"
  - kubectl --namespace shop apply -f manifests/
  after_script:
  - gatehouse logout
