# For `promtool test rules`.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: sluice_lost_objects_total, values: 0x5 3x40 }
      - { series: sluice_vanished_bytes_total, values: 0x5 900x40 }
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
      - { eval_time: 4m, alertname: SluiceDataLost, exp_alerts: [] }
      - { eval_time: 30m, alertname: SluiceDataLost, exp_alerts: [] }
      - eval_time: 10m
        alertname: SluiceDataLost
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A drain has lost data. `sluice why WORKER` names the keys and the cause.
      - eval_time: 10m
        alertname: SluiceWorkerVanished
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: A worker that held data has gone without any notice. }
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
