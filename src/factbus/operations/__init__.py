"""What operations share: their handlers, idempotency keys and version checks, and deadlines."""
