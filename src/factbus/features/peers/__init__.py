"""Work items in the hands of remote A2A agents and MCP tools.

A binding is committed before anything is sent. Its work is sent once, by the server that reserved it, and is kept
nowhere from which it could be sent again. All that timers do is ask the peer, and notice silence.
"""
