# Every replica reads the same ledger, so one alert stands for them all.
groups:
  - name: quietus
    rules:
      - alert: QuietusDown
        expr: up{job="quietus"} == 0 or absent(up{job="quietus"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The sidecar cannot be scraped. It, its ledger or its token may be at fault."

      - alert: QuietusLedgerUnreadable
        expr: min without (instance, pod) (quietus_ledger_readable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A part of the ledger cannot be read. Run `quietus verify`."

      - alert: QuietusDataReturned
        expr: max without (instance, pod) (increase(quietus_alerts_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Erased data came back, or a write ended late. Run `quietus attention`."

      - alert: QuietusRequestsOverdue
        expr: max without (instance, pod) (quietus_overdue_requests) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests are past their due date. Run `quietus attention`."

      - alert: QuietusSubjectsUnverified
        expr: max without (instance, pod) (quietus_unverified_subjects) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Data may remain after an erasure. Run `quietus attention`."

      - alert: QuietusWebhookBacklog
        expr: max without (instance, pod) (quietus_webhook_backlog) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Events are not reaching webhook {{ $labels.webhook }}."

      - alert: QuietusAnchorStale
        expr: time() - max without (instance, pod) (quietus_last_anchor_timestamp_seconds) > 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Anchor {{ $labels.anchor }} is over six hours old, so a rollback could go unnoticed."

      - alert: QuietusScheduleStalled
        expr: |
          time() - max without (instance, pod) (quietus_schedule_last_run_timestamp_seconds)
            > 2 * max without (instance, pod) (quietus_schedule_interval_seconds) + 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The schedule's job {{ $labels.task }} has stopped running."

      - alert: QuietusScheduleFailing
        expr: max without (instance, pod) (quietus_schedule_failing) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The schedule's job {{ $labels.task }} fails. Run `quietus attention`."
