"""Installed server modules: feeding their bus from the log, and keeping the events that one gave up on."""
