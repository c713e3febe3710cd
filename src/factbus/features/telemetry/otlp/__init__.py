"""The OpenTelemetry receiver: traces, logs and metrics become costs, accesses and evidence."""
