"""What a coding agent's tool call would do, read from its input. Approval rules and the access map both use it."""
