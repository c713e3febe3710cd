"""TODO: say in a line what this feature is."""
