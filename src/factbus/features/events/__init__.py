"""Publishing events, and reading them back as pages, long polls and streams."""
