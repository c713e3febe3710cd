"""Work that agents and people share: items, leases, messages, decision requests and handoffs."""
