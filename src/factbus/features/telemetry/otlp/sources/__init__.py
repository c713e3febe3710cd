"""One module for each program or library whose telemetry has conventions of its own."""
