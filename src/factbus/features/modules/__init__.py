"""What the server does for its bus: feeding it from the log, and keeping the events that a module gave up on."""
