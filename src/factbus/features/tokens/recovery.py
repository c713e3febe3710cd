"""The path that the gate lets through without a token."""

RECOVERY_PATH = "/v1/tokens/recover"
