# Prometheus rules for a scrape of `sluice coordinator --http`, or of a Dask or Ray host.
groups:
  - name: sluice
    rules:
      # The delay gives a worker that was only cut off, and an engine that recomputes, time to end the loss.
      - alert: SluiceDataLost
        expr: sluice_lost_now_objects > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} objects are lost. The live page and `sluice status` name the keys and the cause."

      # The second part covers a target that discovery has dropped, and a job of another name.
      - alert: SluiceCoordinatorDown
        expr: up{job="sluice"} == 0 or (absent(sluice_workers) unless on () up{job="sluice"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The coordinator does not answer, so no other alert can fire and nobody can read or write.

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
