"""What the server and its callers share: how an operation is declared, and the bodies, queries and pages it uses."""
