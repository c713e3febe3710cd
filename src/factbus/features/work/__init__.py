"""Work that agents and people share: items, leases, messages, decision requests and handoffs.

A command is a function of `(Change, Principal, ...)` and a query one of `(Transaction, Principal, ...)`. Each checks
its own permissions, so a route, the console and a workflow's step all run the same code.
"""
