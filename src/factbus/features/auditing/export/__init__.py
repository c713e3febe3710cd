"""Exports of a log, streamed as a zip that verifies offline."""
