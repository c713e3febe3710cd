"""The answers that the log gives: spend and budgets, the access map and its drift, metrics, findings."""
