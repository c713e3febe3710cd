"""Adoption metrics: how much people, teams and agents use their tools."""
