"""Operating a server: health checks, metrics, rebuilding a view, and the API documents."""
