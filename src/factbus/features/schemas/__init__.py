"""A tenant's own event types, and the quarantine for events of versions that are not supported yet."""
