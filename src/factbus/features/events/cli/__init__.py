"""`factbus publish`, `events` and `tail`."""
