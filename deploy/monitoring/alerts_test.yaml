# For `promtool test rules`. All is well for twenty minutes, and then everything goes wrong.
rule_files: [alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="gatehouse",instance="a"}', values: 1x20 0x30}
  - {series: 'gatehouse_ready{job="gatehouse",instance="a"}', values: 1x20 0x30}
  - {series: 'gatehouse_cache_age_seconds{job="gatehouse",instance="a"}', values: 1x20 31x30}
  - {series: 'gatehouse_cache_max_age_seconds{job="gatehouse",instance="a"}', values: 60x51}
  - {series: 'gatehouse_cluster_ready{job="gatehouse",instance="a"}', values: 1x20 0x30}
  - {series: 'gatehouse_upstream_up{job="gatehouse",instance="a"}', values: 1x20 0x30}
  - {series: 'gatehouse_etcd_member_up{job="gatehouse",instance="a"}', values: 1x20 0x30}
  - {series: 'gatehouse_leader{job="gatehouse",instance="a"}', values: 1x20 0x30}
  - {series: 'gatehouse_requests_total{job="gatehouse",instance="a",code="200"}', values: 0+600x51}
  - {series: 'gatehouse_requests_total{job="gatehouse",instance="a",code="503"}', values: 0+6x20 180+60x30}
  - {series: 'gatehouse_refusals_total{job="gatehouse",instance="a",stage="limit"}', values: 0+6x20 240+120x30}
  - {series: 'gatehouse_audit_events_dropped_total{job="gatehouse",instance="a"}', values: 0+1x20 22+2x30}
  - {series: 'gatehouse_audit_unauthenticated_events_dropped_total{job="gatehouse",instance="a"}', values: 0+1x51}
  - {series: 'gatehouse_budget_refusals_total{job="gatehouse",instance="a",callers="users"}', values: 0x20 1+1x30}
  - {series: 'gatehouse_budget_evictions_total{job="gatehouse",instance="a",callers="users"}', values: 0x51}
  - {series: 'gatehouse_store_used_bytes{job="gatehouse",instance="a"}', values: 50x20 70x30}
  - {series: 'gatehouse_store_quota_bytes{job="gatehouse",instance="a"}', values: 100x51}
  - {series: 'gatehouse_recordings_bytes{job="gatehouse",instance="a"}', values: 70x20 80x30}
  - {series: 'gatehouse_recordings_max_bytes{job="gatehouse",instance="a"}', values: 100x51}
  - {series: 'gatehouse_recording_failures_total{job="gatehouse",instance="a"}', values: 0x20 1+1x30}
  - {series: 'gatehouse_certificate_expiry_timestamp_seconds{job="gatehouse",instance="a"}', values: 9000000x20 900000x30}
  - {series: 'gatehouse_component_token_expiry_timestamp_seconds{job="gatehouse",instance="a"}', values: 80000x20 40000x30}
  - {series: 'gatehouse_component_token_life_seconds{job="gatehouse",instance="a"}', values: 86400x51}
  - {series: 'gatehouse_config_valid{job="gatehouse",instance="a"}', values: 1x20 0x30}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 45m
    exp_samples:
    - {labels: '{alertname="GatehouseDown"}', value: 1}
    - {labels: '{alertname="GatehouseNotReady"}', value: 1}
    - {labels: '{alertname="GatehouseCacheGoingStale"}', value: 1}
    - {labels: '{alertname="GatehouseClusterUnavailable"}', value: 1}
    - {labels: '{alertname="GatehouseAPIServerDown"}', value: 1}
    - {labels: '{alertname="GatehouseEtcdMemberDown"}', value: 1}
    - {labels: '{alertname="GatehouseNoLeader"}', value: 1}
    - {labels: '{alertname="GatehouseManyErrors"}', value: 1}
    - {labels: '{alertname="GatehouseCallersLimited"}', value: 1}
    - {labels: '{alertname="GatehouseAuditEventsLost"}', value: 1}
    - {labels: '{alertname="GatehouseBudgetExhausted"}', value: 1}
    - {labels: '{alertname="GatehouseStoreNearlyFull"}', value: 1}
    - {labels: '{alertname="GatehouseRecordingsNearlyFull"}', value: 1}
    - {labels: '{alertname="GatehouseRecordingsFail"}', value: 1}
    - {labels: '{alertname="GatehouseCertificateExpiring"}', value: 1}
    - {labels: '{alertname="GatehouseComponentTokenExpiring"}', value: 1}
    - {labels: '{alertname="GatehouseConfigRefused"}', value: 1}
