"""Recording an agent's run with the SDK."""
