"""Security findings: what the guardrails, budgets and other sources have reported."""
