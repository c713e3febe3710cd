"""`factbus gate`: an MCP server that stands in front of another, and judges and records its tool calls."""
