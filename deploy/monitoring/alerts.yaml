# Example alerts for Prometheus. They expect the replicas of one gateway under a job of its own,
# whose name holds "gatehouse".
groups:
- name: gatehouse
  rules:
  - alert: GatehouseDown
    expr: up{job=~".*gatehouse.*"} == 0
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "A replica cannot be scraped."}
  - alert: GatehouseNotReady
    expr: gatehouse_ready == 0
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "A replica is not ready. Its /readyz says why."}
  - alert: GatehouseCacheGoingStale
    expr: gatehouse_cache_age_seconds > on (job, instance) group_left gatehouse_cache_max_age_seconds / 2
    labels: {severity: critical}
    annotations: {summary: "A cache has lost its source. Changes do not arrive, and its routes will answer 503."}
  - alert: GatehouseClusterUnavailable
    expr: gatehouse_cluster_ready == 0
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "A cluster's routes answer 503. Run gatehouse doctor."}
  - alert: GatehouseAPIServerDown
    expr: gatehouse_upstream_up == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "An API server is not ready, or cannot be reached."}
  - alert: GatehouseEtcdMemberDown
    expr: gatehouse_etcd_member_up == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "A member of the gateway's etcd does not answer."}
  - alert: GatehouseNoLeader
    expr: sum by (job) (gatehouse_leader) == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "No replica leads, so dead tokens are not deleted. Check etcd and its quota."}
  - alert: GatehouseManyErrors
    expr: |
      sum by (job, route) (rate(gatehouse_requests_total{code=~"5.."}[5m]))
        > sum by (job, route) (rate(gatehouse_requests_total[5m])) * 0.05
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Over 5% of a route's requests end in a 5xx."}
  - alert: GatehouseCallersLimited
    expr: sum by (job) (rate(gatehouse_refusals_total{stage="limit"}[5m])) > 1
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "A caller keeps meeting limits.callers. The audit log says who."}
  - alert: GatehouseAuditEventsLost
    # Anyone can cause more events of unauthenticated requests than are kept.
    expr: increase((gatehouse_audit_events_dropped_total - gatehouse_audit_unauthenticated_events_dropped_total)[10m:]) > 0
    labels: {severity: critical}
    annotations: {summary: "Users' audit events have been dropped."}
  - alert: GatehouseBudgetExhausted
    expr: rate(gatehouse_budget_refusals_total{callers="users"}[5m]) + rate(gatehouse_budget_evictions_total{callers="users"}[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Users keep meeting limits.memoryMiB or the limit on open files. The audit log says who."}
  - alert: GatehouseStoreNearlyFull
    # Ordinary writes are refused at three quarters.
    expr: gatehouse_store_used_bytes / gatehouse_store_quota_bytes > 0.6
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "The store is near its etcd quota."}
  - alert: GatehouseRecordingsNearlyFull
    # Ordinary sessions are refused at nine tenths.
    expr: gatehouse_recordings_bytes / gatehouse_recordings_max_bytes > 0.75
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Recordings are near recording.maxTotalMiB, where required ones refuse their sessions."}
  - alert: GatehouseRecordingsFail
    expr: increase(gatehouse_recording_failures_total[10m]) > 0
    labels: {severity: warning}
    annotations: {summary: "A session could not be recorded in full. The audit log says why."}
  - alert: GatehouseCertificateExpiring
    expr: gatehouse_certificate_expiry_timestamp_seconds - time() < 14 * 86400
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "A certificate ends within two weeks."}
  - alert: GatehouseComponentTokenExpiring
    # A token is renewed at each fifth of its life, which managed clusters cut to a day or two.
    expr: gatehouse_component_token_expiry_timestamp_seconds - time() < gatehouse_component_token_life_seconds / 2
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "A component's token is not being renewed. Run gatehouse doctor."}
  - alert: GatehouseConfigRefused
    expr: gatehouse_config_valid == 0
    for: 2m
    labels: {severity: warning}
    annotations: {summary: "The changed configuration is refused, and a restart would fail on it."}
