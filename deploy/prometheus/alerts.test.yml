# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a server that dies is missed, and one that finished is not
    interval: 1m
    input_series:
      - series: 'up{job="fedcxr-server", instance="a"}'
        values: '1 1 0x20'
      - series: 'fedcxr_phase{job="fedcxr-server", instance="a", phase="done"}'
        values: '0 0 stale'
      - series: 'up{job="fedcxr-server", instance="b"}'
        values: '1 1 0x20'
      - series: 'fedcxr_phase{job="fedcxr-server", instance="b", phase="done"}'
        values: '0 1 stale'
    alert_rule_test:
      - eval_time: 3m
        alertname: FedcxrServerDown
        exp_alerts: []
      - eval_time: 15m
        alertname: FedcxrServerDown
        exp_alerts:
          - exp_labels: {severity: critical, job: fedcxr-server, instance: a}
            exp_annotations:
              summary: The server at a is down, and its run has not finished.

  - name: a round stalls at half its deadline
    interval: 1m
    input_series:
      - series: 'fedcxr_step_start_timestamp_seconds{job="fedcxr-server", instance="a"}'
        values: '0x40'
      - series: 'fedcxr_round_deadline_seconds{job="fedcxr-server", instance="a"}'
        values: '3600x40'
      - series: 'fedcxr_phase{job="fedcxr-server", instance="a", phase="training"}'
        values: '1x40'
    alert_rule_test:
      - eval_time: 29m
        alertname: FedcxrRoundStalled
        exp_alerts: []
      - eval_time: 33m
        alertname: FedcxrRoundStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: fedcxr-server, instance: a}
            exp_annotations:
              summary: This round has used over half of its deadline.

  - name: a site that left after finishing is not down
    interval: 1m
    input_series:
      - series: 'fedcxr_site_up{site="x"}'
        values: '1 0x10'
      - series: 'fedcxr_site_finished{site="x"}'
        values: '0x11'
      - series: 'fedcxr_site_up{site="y"}'
        values: '1 0x10'
      - series: 'fedcxr_site_finished{site="y"}'
        values: '1x11'
    alert_rule_test:
      - eval_time: 4m
        alertname: FedcxrSiteDown
        exp_alerts: []
      - eval_time: 7m
        alertname: FedcxrSiteDown
        exp_alerts:
          - exp_labels: {severity: warning, site: x}
            exp_annotations:
              summary: Site x is not connected.

  - name: the quorum is at risk when a site is down and none is spare
    interval: 1m
    input_series:
      - series: 'fedcxr_quorum_sites{job="fedcxr-server", instance="a"}'
        values: '2x20'
      - series: 'fedcxr_phase{job="fedcxr-server", instance="a", phase="joining"}'
        values: '0x20'
      - series: 'fedcxr_site_up{job="fedcxr-server", instance="a", site="x"}'
        values: '1x20'
      - series: 'fedcxr_site_finished{job="fedcxr-server", instance="a", site="x"}'
        values: '0x20'
      - series: 'fedcxr_site_up{job="fedcxr-server", instance="a", site="y"}'
        values: '1x20'
      - series: 'fedcxr_site_finished{job="fedcxr-server", instance="a", site="y"}'
        values: '0x20'
      - series: 'fedcxr_site_up{job="fedcxr-server", instance="a", site="z"}'
        values: '1x5 0x14'
      - series: 'fedcxr_site_finished{job="fedcxr-server", instance="a", site="z"}'
        values: '0x20'
    alert_rule_test:
      - eval_time: 5m
        alertname: FedcxrQuorumAtRisk
        exp_alerts: []
      - eval_time: 10m
        alertname: FedcxrQuorumAtRisk
        exp_alerts:
          - exp_labels: {severity: critical, job: fedcxr-server, instance: a}
            exp_annotations:
              summary: Only 2 sites are up, and the quorum has none to spare.

  - name: a quorum of all is not at risk while all are up
    interval: 1m
    input_series:
      - series: 'fedcxr_quorum_sites{job="fedcxr-server", instance="a"}'
        values: '3x20'
      - series: 'fedcxr_phase{job="fedcxr-server", instance="a", phase="joining"}'
        values: '0x20'
      - series: 'fedcxr_site_up{job="fedcxr-server", instance="a", site="x"}'
        values: '1x20'
      - series: 'fedcxr_site_finished{job="fedcxr-server", instance="a", site="x"}'
        values: '0x20'
      - series: 'fedcxr_site_up{job="fedcxr-server", instance="a", site="y"}'
        values: '1x20'
      - series: 'fedcxr_site_finished{job="fedcxr-server", instance="a", site="y"}'
        values: '0x20'
      - series: 'fedcxr_site_up{job="fedcxr-server", instance="a", site="z"}'
        values: '1x20'
      - series: 'fedcxr_site_finished{job="fedcxr-server", instance="a", site="z"}'
        values: '0x20'
    alert_rule_test:
      - eval_time: 10m
        alertname: FedcxrQuorumAtRisk
        exp_alerts: []

  - name: a restart is not a failure
    interval: 1m
    input_series:
      - series: 'fedcxr_site_failures_total{site="x", reason="bad-reply"}'
        values: '0x4 1x30'
      - series: 'fedcxr_site_failures_total{site="x", reason="lost"}'
        values: '0 1x30'
    alert_rule_test:
      - eval_time: 3m
        alertname: FedcxrSiteFailing
        exp_alerts: []
      - eval_time: 6m
        alertname: FedcxrSiteFailing
        exp_alerts:
          - exp_labels: {severity: warning, site: x, reason: bad-reply}
            exp_annotations:
              summary: Site x failed a request (bad-reply).
      - eval_time: 25m
        alertname: FedcxrSiteFailing
        exp_alerts: []

  - name: a small loss may double
    interval: 1m
    input_series:
      - series: 'fedcxr_training_loss{site="x"}'
        values: '0.6x4 1.5x10'
      - series: 'fedcxr_training_loss{site="y"}'
        values: '0.1x4 0.3x10'
    alert_rule_test:
      - eval_time: 4m
        alertname: FedcxrLossDiverging
        exp_alerts: []
      - eval_time: 12m
        alertname: FedcxrLossDiverging
        exp_alerts:
          - exp_labels: {severity: warning, site: x}
            exp_annotations:
              summary: The training loss at x has more than doubled.

  - name: a disk is low, or filling fast
    interval: 1m
    input_series:
      - series: 'fedcxr_disk_free_bytes'
        values: '1e9x20'
      - series: 'fedcxr_site_disk_free_bytes{site="x"}'
        values: '1e11-1e9x20'
      - series: 'fedcxr_site_disk_free_bytes{site="y"}'
        values: '1e11x20'
    alert_rule_test:
      - eval_time: 5m
        alertname: FedcxrDiskFilling
        exp_alerts: []
      - eval_time: 15m
        alertname: FedcxrDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The disk of the server is nearly full, or soon will be.
          - exp_labels: {severity: warning, site: x}
            exp_annotations:
              summary: The disk of x is nearly full, or soon will be.

  - name: a certificate has 30 days left
    interval: 1m
    input_series:
      - series: 'fedcxr_certificate_expiry_timestamp_seconds{certificate="server"}'
        values: '2592300x10'
      - series: 'fedcxr_certificate_expiry_timestamp_seconds{certificate="ca"}'
        values: '3e8x10'
    alert_rule_test:
      - eval_time: 4m
        alertname: FedcxrCertificateExpiring
        exp_alerts: []
      - eval_time: 7m
        alertname: FedcxrCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, certificate: server}
            exp_annotations:
              summary: The server certificate expires within 30 days.

  - name: a site cannot reach the server
    interval: 1m
    input_series:
      - series: 'fedcxr_local_connected'
        values: '1 0x20'
    alert_rule_test:
      - eval_time: 10m
        alertname: FedcxrSiteDisconnected
        exp_alerts: []
      - eval_time: 17m
        alertname: FedcxrSiteDisconnected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: This site cannot reach the server.
