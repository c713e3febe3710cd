"""What the server, the SDK and the hook share about approvals."""
