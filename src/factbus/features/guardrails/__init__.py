"""Patterns that look through excerpts of what agents read and wrote, and report findings."""
