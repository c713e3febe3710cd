"""Suspending agents, and noticing the calls that should have been stopped."""
