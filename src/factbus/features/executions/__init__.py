"""Executions: what an agent's run did, on whose authority, and where its evidence has gaps."""
