"""Tokens and tenants: who can call the server, and whose log they use."""
