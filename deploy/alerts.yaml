# Prometheus rules for servers that are scraped under the job name "factbus".
groups:
  - name: factbus
    rules:
      - alert: FactbusDown
        expr: up{job="factbus"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. On PostgreSQL, this also means that it has lost the database."
      - alert: FactbusCannotWrite
        expr: factbus_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing events. Check the database and its disk space."
      - alert: FactbusLedgerHalted
        expr: max by (tenant) (factbus_ledger_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "The log of {{ $labels.tenant }} contradicts a signed checkpoint. Was an older database restored?"
      - alert: FactbusLedgerDamaged
        expr: max by (tenant) (factbus_ledger_damaged) > 0
        labels: {severity: critical}
        annotations:
          summary: "The log of {{ $labels.tenant }} has damaged records. Run factbus ledger check."
      - alert: FactbusDeadLetters
        expr: max by (tenant, subscription) (factbus_webhook_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Subscription {{ $labels.subscription }} has dead letters. Mend its endpoint, then redeliver them."
      - alert: FactbusDeliveryLate
        expr: max by (tenant, subscription) (factbus_webhook_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event has waited over 15 minutes for subscription {{ $labels.subscription }}."
      - alert: FactbusReaderBehind
        expr: max by (tenant, reader) (factbus_reader_lag) > 50000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reader }} is far behind the log of {{ $labels.tenant }}. Look for worker_failed in the logs."
      - alert: FactbusBusDown
        expr: factbus_bus_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach NATS. Intake and webhooks go on, and the bus will catch up."
      - alert: FactbusEventsRejected
        expr: sum(rate(factbus_events_total{status="rejected"}[10m])) > 0.05 * sum(rate(factbus_events_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than one event in twenty is being rejected. A producer is sending something wrong."
