"""The index of the log by subject, name and time. It is a view, so intake does not wait for it."""
