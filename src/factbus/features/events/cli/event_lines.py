"""Goes when executions has switched."""

from factbus.cli.event_summaries import joined, key_name, ruling, step_summary, tool_name

__all__ = ["joined", "key_name", "ruling", "step_summary", "tool_name"]
