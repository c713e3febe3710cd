"""`factbus connect` and `factbus hook`."""
