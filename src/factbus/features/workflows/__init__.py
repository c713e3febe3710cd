"""Graphs of steps that outlast restarts and have each effect once."""
