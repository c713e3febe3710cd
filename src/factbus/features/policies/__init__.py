"""Access policies, which narrow what a role may do, and approval policies, which say when an agent must ask."""
