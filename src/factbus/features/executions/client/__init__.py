"""Its calls in the SDK."""
