"""Replacing the master key."""
