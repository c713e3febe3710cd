"""Receiving OpenTelemetry, and counting each model call once however many reports of it arrive."""
