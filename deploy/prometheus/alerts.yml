# Each alert has an entry of the same name in docs/runbook.md.
groups:
  - name: fedcxr
    rules:
      # The server exits when its run ends, so it is missed only if last seen before the end.
      - alert: FedcxrServerDown
        expr: >-
          up{job="fedcxr-server"} == 0
          unless on (job, instance) last_over_time(fedcxr_phase{phase="done"}[7d]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The server at {{ $labels.instance }} is down, and its run has not finished.

      - alert: FedcxrRoundStalled
        expr: >-
          time() - fedcxr_step_start_timestamp_seconds > fedcxr_round_deadline_seconds / 2
          and on (job, instance) fedcxr_phase{phase=~"warm start|training"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: This round has used over half of its deadline.

      - alert: FedcxrSiteDown
        expr: fedcxr_site_up == 0 unless fedcxr_site_finished == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} is not connected.

      - alert: FedcxrQuorumAtRisk
        expr: >-
          sum by (job, instance) (clamp_max(fedcxr_site_up + fedcxr_site_finished, 1))
            <= on (job, instance) fedcxr_quorum_sites
          and on (job, instance) (fedcxr_site_up + fedcxr_site_finished) == 0
          unless on (job, instance) fedcxr_phase{phase="joining"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value }} sites are up, and the quorum has none to spare.

      - alert: FedcxrSiteFailing
        expr: increase(fedcxr_site_failures_total{reason!~"lost|not-joined"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} failed a request ({{ $labels.reason }}).

      # A round's loss is noisy, so it must also be worse than a guess between two classes.
      - alert: FedcxrLossDiverging
        expr: >-
          fedcxr_training_loss > 2 * min_over_time(fedcxr_training_loss[6h])
          and fedcxr_training_loss > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The training loss at {{ $labels.site }} has more than doubled.

      - alert: FedcxrDiskFilling
        expr: >-
          fedcxr_disk_free_bytes < 2 * 2^30
          or predict_linear(fedcxr_disk_free_bytes[1h], 4 * 3600) < 0
          or fedcxr_site_disk_free_bytes < 2 * 2^30
          or predict_linear(fedcxr_site_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ or $labels.site "the server" }} is nearly full, or soon will be.

      - alert: FedcxrCertificateExpiring
        expr: fedcxr_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate expires within 30 days.

      - alert: FedcxrSiteDisconnected
        expr: fedcxr_local_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This site cannot reach the server.
