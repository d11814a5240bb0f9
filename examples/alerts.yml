groups:
  - name: tidemark
    rules:
      - alert: TidemarkNodeDown
        expr: up{job=~"tidemark.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it."

      - alert: TidemarkNoQuorum
        expr: max by (job) (tidemark_controller_reachable) == 0
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "No broker hears an active controller, so no leader can be replaced. Start a majority of the voters."

      - alert: TidemarkOfflinePartitions
        expr: max by (job) (tidemark_cluster_offline_partitions) > 0
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader. `tidemark cluster status` says which broker to start."

      - alert: TidemarkUnderMinIsr
        expr: sum by (job) (tidemark_under_min_isr_partitions) > 0
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse writes under acks=all. `tidemark cluster status` says why."

      - alert: TidemarkUnderReplicated
        expr: sum by (job) (tidemark_under_replicated_partitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions lack a replica. `tidemark cluster status` says why."

      - alert: TidemarkUncleanElection
        expr: sum by (job) (increase(tidemark_elections_total{kind="unclean"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A replica that was not known to be complete became leader. The controller's log names the partition."

      - alert: TidemarkIsrFlapping
        expr: sum by (job) (changes(tidemark_isr_changes_total{direction="shrink"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Replicas keep leaving their ISRs. Look for a slow disk or network."

      - alert: TidemarkLogDirFailed
        expr: tidemark_log_dir_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has failed. Repair it, and restart the node."

      - alert: TidemarkDiskFilling
        expr: tidemark_log_dir_free_bytes / tidemark_log_dir_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is over 90% full. Lower the retention, or add a broker."

      - alert: TidemarkConsumerFallingBehind
        expr: min_over_time((sum by (job, group) (tidemark_consumer_lag))[15m:]) > 10000 and deriv((sum by (job, group) (tidemark_consumer_lag))[15m:]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The lag of group {{ $labels.group }} keeps growing."

      - alert: TidemarkTransactionStuck
        expr: max by (job) (tidemark_oldest_open_transaction_seconds) > 1200
        labels: {severity: warning}
        annotations:
          summary: "A transaction has outlived the longest default time-out, and holds up read_committed consumers."
