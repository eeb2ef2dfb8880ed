# Prometheus rules for a scrape of `sluice coordinator --http`, or of a Dask or Ray host.
groups:
  - name: sluice
    rules:
      - alert: SluiceDataLost
        expr: increase(sluice_lost_objects_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A drain has lost data. `sluice why WORKER` names the keys and the cause.

      - alert: SluiceWorkerVanished
        expr: increase(sluice_vanished_bytes_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A worker that held data has gone without any notice.

      - alert: SluiceCannotSeeNotices
        expr: sluice_worker_cannot_see_notices == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.worker }} might miss its notice. Run `sluice doctor` there."

      - alert: SluiceCannotUseBucket
        expr: sluice_worker_bucket_check_failed == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Parking in the bucket fails for {{ $labels.worker }}. `sluice status` says why."

      - alert: SluiceWouldNotSurviveNotice
        expr: sluice_worker_forecast_lost_bytes > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A notice now would lose {{ $value | humanize }}B on {{ $labels.worker }}."

      - alert: SluiceUnprotected
        expr: sum without (cause) (sluice_worker_unprotected_by_cause_bytes{cause=~"no_room|copying|parked"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }}B on {{ $labels.worker }} still lack their spare copy. `sluice status` says why."
