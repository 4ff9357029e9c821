# Prometheus' rules for Millrace. docs/operations.md says what to do about each.
groups:
  - name: millrace
    rules:
      - alert: MillraceDown
        expr: up{job="millrace"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: MillraceRowsUnpublished
        expr: millrace_table_unpublished_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} has durable rows that are not visible after {{ $value }} s"
      - alert: MillraceTableStalled
        expr: millrace_table_stalled == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.table }} cannot publish"
      - alert: MillraceLabelHorizonShort
        expr: millrace_label_reach_seconds < 0.9 * millrace_label_retention_seconds
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Labels reach back only {{ $value }} s, so a later retry would load twice"
      - alert: MillraceReplicaLagging
        expr: millrace_replica_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica }} is {{ $value }} s behind"
      - alert: MillraceReplicaNotFollowing
        expr: millrace_replica_following == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica }} does not follow, and its source may purge the log"
      - alert: MillraceReplicaHalted
        expr: millrace_replica_halted == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.replica }} has halted"
      - alert: MillraceDuplicationBacklog
        expr: millrace_dup_lag_seconds > 300 or millrace_dup_backlog_bytes > 8e9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The target of {{ $labels.duplication }} is far behind"
      - alert: MillraceDiskNearlyFull
        expr: millrace_disk_free_bytes < 0.1 * millrace_disk_size_bytes
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.folder }} folder has less than a tenth of its disk left"
      - alert: MillraceDiskFilling
        expr: predict_linear(millrace_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The disk of the {{ $labels.folder }} folder will be full within six hours"
      - alert: MillraceKeyIndexNearlyFull
        expr: millrace_keys > 0.9 * millrace_keys_max
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "New keys will soon be refused"
      - alert: MillraceOverloaded
        expr: rate(millrace_loads_overloaded_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Writes are refused for lack of room"
      - alert: MillraceClusterWithoutLeader
        expr: millrace_cluster_has_leader == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no leader, so nothing becomes visible"
      - alert: MillraceNodeAway
        expr: millrace_cluster_nodes_away > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A node is away with rows that may be unpublished"
