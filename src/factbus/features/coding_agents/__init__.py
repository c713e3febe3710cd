"""Coding agents: the settings that connect them, and the hook that records and gates their tool calls."""
