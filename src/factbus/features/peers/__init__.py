"""Giving work items to remote A2A agents and MCP tools.

A binding is committed before anything is sent. Its work is sent once, by the server that reserved it, and is kept
nowhere from which it could be sent again. Timers only ask the peer how it stands, and notice when it is silent.
"""
