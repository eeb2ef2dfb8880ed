# For `promtool test rules`.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      # A worker is given up and returns, and later a loss lasts until its keys are stored again.
      - { series: sluice_lost_now_objects, values: 0 0 7 0 0 0 3x20 0x20 }
      - { series: sluice_vanished_bytes_total, values: 0 0 900x43 }
      - { series: sluice_workers, values: 1x45 }
      - { series: 'sluice_worker_cannot_see_notices{worker="blind"}', values: 1x45 }
      - { series: 'sluice_worker_cannot_see_notices{worker="blinks"}', values: 0x9 1 0x35 }
      - { series: 'sluice_worker_bucket_check_failed{worker="denied"}', values: 1x45 }
      - { series: 'sluice_worker_forecast_lost_bytes{worker="full"}', values: 2e9x45 }
      - { series: 'sluice_worker_forecast_lost_bytes{worker="safe"}', values: 0x45 }
      - { series: 'sluice_worker_unprotected_by_cause_bytes{worker="full",cause="no_room"}', values: 3e6x45 }
      - { series: 'sluice_worker_unprotected_by_cause_bytes{worker="safe",cause="copying"}', values: 3e6x5 }
      - { series: 'sluice_worker_unprotected_by_cause_bytes{worker="safe",cause="within_notice"}', values: 3e6x45 }
    alert_rule_test:
      - { eval_time: 9m, alertname: SluiceUnprotected, exp_alerts: [] }
      - eval_time: 20m
        alertname: SluiceUnprotected
        exp_alerts:
          - exp_labels: { severity: warning, worker: full }
            exp_annotations: { summary: 3MB on full still lack their spare copy. `sluice status` says why. }
      - { eval_time: 2m, alertname: SluiceDataLost, exp_alerts: [] }
      - { eval_time: 10m, alertname: SluiceCoordinatorDown, exp_alerts: [] }
      - { eval_time: 4m, alertname: SluiceDataLost, exp_alerts: [] }
      - { eval_time: 30m, alertname: SluiceDataLost, exp_alerts: [] }
      - eval_time: 25m
        alertname: SluiceDataLost
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 3 objects are lost. The live page and `sluice status` name the keys and the cause.
      - eval_time: 10m
        alertname: SluiceCannotSeeNotices
        exp_alerts:
          - exp_labels: { severity: critical, worker: blind }
            exp_annotations: { summary: blind might miss its notice. Run `sluice doctor` there. }
      - eval_time: 10m
        alertname: SluiceCannotUseBucket
        exp_alerts:
          - exp_labels: { severity: warning, worker: denied }
            exp_annotations: { summary: Parking in the bucket fails for denied. `sluice status` says why. }
      - eval_time: 10m
        alertname: SluiceWouldNotSurviveNotice
        exp_alerts:
          - exp_labels: { severity: warning, worker: full }
            exp_annotations: { summary: A notice now would lose 2GB on full. }
  - interval: 1m
    input_series:
      # The coordinator stops answering, and later discovery drops its target.
      - { series: 'up{job="sluice"}', values: 1x5 0x10 stale }
      - { series: 'sluice_workers{job="sluice"}', values: 1x5 stale }
    alert_rule_test:
      - { eval_time: 5m, alertname: SluiceCoordinatorDown, exp_alerts: [] }
      - eval_time: 10m
        alertname: SluiceCoordinatorDown
        exp_alerts:
          - exp_labels: { severity: critical, job: sluice }
            exp_annotations: &down
              summary: The coordinator does not answer, so no other alert can fire and nobody can read or write.
      - eval_time: 30m
        alertname: SluiceCoordinatorDown
        exp_alerts: [{ exp_labels: { severity: critical }, exp_annotations: *down }]
