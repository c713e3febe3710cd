"""The coding agents, whose logs, metrics and spans are each read by a module of their own."""

from factbus.features.telemetry.otlp.facts import TelemetrySource
from factbus.features.telemetry.otlp.sources import claude_code, codex, gemini_cli

CODING_AGENTS: tuple[TelemetrySource, ...] = (claude_code, codex, gemini_cli)
