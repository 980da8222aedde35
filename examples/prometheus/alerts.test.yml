# promtool test rules alerts.test.yml
# In each test all is well for ten hours, and then something goes wrong.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: QuietusDown
    interval: 1m
    input_series:
      - series: 'up{job="quietus", instance="a"}'
        values: 1x600 0x600
    alert_rule_test:
      - {alertname: QuietusDown, eval_time: 10h5m, exp_alerts: []}
      - alertname: QuietusDown
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: {severity: critical, job: quietus, instance: a}
            exp_annotations:
              summary: "The sidecar cannot be scraped. It, its ledger or its token may be at fault."

  - name: QuietusLedgerUnreadable
    interval: 1m
    input_series:
      - series: 'quietus_ledger_readable{job="quietus", instance="a"}'
        values: 1x600 0x600
      - series: 'quietus_ledger_readable{job="quietus", instance="b"}'
        values: 1x600 0x600
    alert_rule_test:
      - {alertname: QuietusLedgerUnreadable, eval_time: 10h5m, exp_alerts: []}
      - alertname: QuietusLedgerUnreadable
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: {severity: critical, job: quietus}
            exp_annotations:
              summary: "A part of the ledger cannot be read. Run `quietus verify`."

  - name: QuietusDataReturned
    interval: 1m
    input_series:
      - series: 'quietus_alerts_total{job="quietus", instance="a"}'
        values: 2x600 3x600
      - series: 'quietus_alerts_total{job="quietus", instance="b"}'
        values: 2x600 3x600
    alert_rule_test:
      - {alertname: QuietusDataReturned, eval_time: 10h, exp_alerts: []}
      - alertname: QuietusDataReturned
        eval_time: 10h30m
        exp_alerts:
          - exp_labels: {severity: critical, job: quietus}
            exp_annotations:
              summary: "Erased data came back, or a write ended late. Run `quietus attention`."

  - name: QuietusRequestsOverdue
    interval: 1m
    input_series:
      - series: 'quietus_overdue_requests{job="quietus", instance="a"}'
        values: 0x600 2x600
      - series: 'quietus_overdue_requests{job="quietus", instance="b"}'
        values: 0x600 2x600
    alert_rule_test:
      - {alertname: QuietusRequestsOverdue, eval_time: 10h5m, exp_alerts: []}
      - alertname: QuietusRequestsOverdue
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: {severity: critical, job: quietus}
            exp_annotations:
              summary: "Requests are past their due date. Run `quietus attention`."

  - name: QuietusSubjectsUnverified
    interval: 1m
    input_series:
      - series: 'quietus_unverified_subjects{job="quietus", instance="a"}'
        values: 0x600 1x600
      - series: 'quietus_unverified_subjects{job="quietus", instance="b"}'
        values: 0x600 1x600
    alert_rule_test:
      - {alertname: QuietusSubjectsUnverified, eval_time: 10h5m, exp_alerts: []}
      - alertname: QuietusSubjectsUnverified
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: {severity: warning, job: quietus}
            exp_annotations:
              summary: "Data may remain after an erasure. Run `quietus attention`."

  - name: QuietusWebhookBacklog
    interval: 1m
    input_series:
      - series: 'quietus_webhook_backlog{job="quietus", instance="a", webhook="1"}'
        values: 0x600 4x600
      - series: 'quietus_webhook_backlog{job="quietus", instance="b", webhook="1"}'
        values: 0x600 4x600
    alert_rule_test:
      - {alertname: QuietusWebhookBacklog, eval_time: 10h5m, exp_alerts: []}
      - alertname: QuietusWebhookBacklog
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: {severity: warning, job: quietus, webhook: "1"}
            exp_annotations:
              summary: "Events are not reaching webhook 1."

  - name: QuietusAnchorStale
    interval: 1m
    input_series:
      - series: 'quietus_last_anchor_timestamp_seconds{job="quietus", instance="a", anchor="1"}'
        values: 0+60x600 36000x600
      - series: 'quietus_last_anchor_timestamp_seconds{job="quietus", instance="b", anchor="1"}'
        values: 0+60x600 36000x600
    alert_rule_test:
      - {alertname: QuietusAnchorStale, eval_time: 16h, exp_alerts: []}
      - alertname: QuietusAnchorStale
        eval_time: 17h
        exp_alerts:
          - exp_labels: {severity: warning, job: quietus, anchor: "1"}
            exp_annotations:
              summary: "Anchor 1 is over six hours old, so a rollback could go unnoticed."

  - name: QuietusScheduleStalled
    interval: 1m
    input_series:
      - series: 'quietus_schedule_last_run_timestamp_seconds{job="quietus", instance="a", task="recheck"}'
        values: 0+60x600 36000x600
      - series: 'quietus_schedule_last_run_timestamp_seconds{job="quietus", instance="b", task="recheck"}'
        values: 0+60x600 36000x600
      - series: 'quietus_schedule_interval_seconds{job="quietus", instance="a", task="recheck"}'
        values: 3600x1200
    alert_rule_test:
      - {alertname: QuietusScheduleStalled, eval_time: 13h, exp_alerts: []}
      - alertname: QuietusScheduleStalled
        eval_time: 14h
        exp_alerts:
          - exp_labels: {severity: warning, job: quietus, task: "recheck"}
            exp_annotations:
              summary: "The schedule's job recheck has stopped running."

  - name: QuietusScheduleFailing
    interval: 1m
    input_series:
      - series: 'quietus_schedule_failing{job="quietus", instance="a", task="recheck"}'
        values: 0x600 1x600
      - series: 'quietus_schedule_failing{job="quietus", instance="b", task="recheck"}'
        values: 0x600 1x600
    alert_rule_test:
      - {alertname: QuietusScheduleFailing, eval_time: 10h5m, exp_alerts: []}
      - alertname: QuietusScheduleFailing
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: {severity: warning, job: quietus, task: "recheck"}
            exp_annotations:
              summary: "The schedule's job recheck fails. Run `quietus attention`."
