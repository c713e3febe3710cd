"""An MCP server that offers work, messages and approvals to an agent."""
