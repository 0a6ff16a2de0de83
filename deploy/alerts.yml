# Prometheus rules. They expect one scrape job for each cluster, with a name that begins with "throng".
# docs/operating.md says what to do about each alert.

groups:
  - name: throng
    rules:
      - alert: ThrongNodeDown
        expr: up{job=~"throng.*"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not respond to Prometheus, or rejects its key."

      - alert: ThrongClusterDown
        expr: max by (job) (up{job=~"throng.*"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No node of {{ $labels.job }} responds to Prometheus."

      - alert: ThrongSlotsUnowned
        expr: sum by (job) (throng_slots_held * throng_lease_valid) < 256
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Only {{ $value }} of the 256 slots of {{ $labels.job }} have a working owner."

      - alert: ThrongLeaseLost
        expr: throng_lease_valid == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot renew its lease in the database."

      - alert: ThrongRequestsFailing
        expr: |
          sum by (job) (rate(throng_http_requests_total{status="5xx", operation!~"check_readiness|answer_peer"}[5m]))
            / sum by (job) (rate(throng_http_requests_total{operation!~"check_readiness|answer_peer"}[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} fail."

      - alert: ThrongSlow
        expr: |
          histogram_quantile(0.99, sum by (job, operation, le) (
            rate(throng_http_request_duration_seconds_bucket{operation=~"get_page|send_message|ack"}[5m])
          )) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The slowest 1% of {{ $labels.operation }} on {{ $labels.job }} take over {{ $value | humanizeDuration }}."

      - alert: ThrongSheddingLoad
        expr: rate(throng_http_errors_total{code="overloaded"}[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} rejects {{ $value | humanize }} requests a second as overloaded."

      - alert: ThrongStoreFailing
        expr: rate(throng_store_errors_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanize }} calls a second from {{ $labels.instance }} to its store fail."

      - alert: ThrongInternalError
        expr: increase(throng_http_errors_total{code="internal"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} had an internal error: a bug, or corruption in its store."

      - alert: ThrongDiskLow
        expr: throng_disk_free_bytes < throng_disk_used_bytes or throng_disk_free_bytes < 2^30
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."

      - alert: ThrongDiskFull
        expr: increase(throng_http_errors_total{code="storage_full"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} rejects writes because its disk is full."
