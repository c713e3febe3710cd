"""Workflows: graphs of steps that survive restarts, and that have each effect once."""
