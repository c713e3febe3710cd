"""Every feature, in the order in which a server starts them, with its commands: their heading and line in `--help`.

A feature's only command is its `cli` module. Of several, each is a module in its `cli` package. Nothing is imported
here, so that a command loads only itself.
"""

FEATURES: dict[str, dict[str, tuple[str, str]]] = {
    "tokens": {"tokens": ("Administer", "Manage tokens."), "tenants": ("Administer", "Manage tenants.")},
    "sso": {
        "login": ("Administer", "Sign in to a server with single sign-on."),
        "logout": ("Administer", "End that sign-in."),
    },
    "policies": {"policies": ("Administer", "Manage access and approval policies.")},
    "events": {
        "publish": ("Send", "Publish events from JSON or JSON Lines files."),
        "events": ("Read", "Query the log."),
        "tail": ("Read", "Follow the log as it grows."),
    },
    "archive": {"archive": ("Administer", "Move old records to Parquet files, and see how far that has got.")},
    "auditing": {
        "export": ("Prove", "Write the ledger, or part of it, to a zip with its proofs."),
        "report": ("Prove", "Write a readable case file, with the export that proves it."),
        "verify": ("Prove", "Check an export, with no server."),
        "ledger": ("Prove", "Manage checkpoints and signing keys, and watch a log from outside."),
    },
    "witnessing": {"witness": ("Prove", "Cosign a log's checkpoints, and refuse a fork or a rollback.")},
    "inputs": {},
    "privacy": {
        "erase": ("Administer", "Erase a person's data."),
        "holds": ("Administer", "Keep chosen records and inputs from erasure and retention."),
        "whois": ("Administer", "Show whom a pseudonym in the log stands for."),
    },
    "backups": {
        "backup": ("Administer", "Back up a running server."),
        "restore": ("Administer", "Restore a backup."),
        "copy-database": ("Administer", "Copy everything to another database."),
    },
    "keys": {"keys": ("Administer", "Replace the master key.")},
    "importers": {"import": ("Send", "Import audit logs, grants and agent traffic.")},
    "coding_agents": {
        "connect": ("Send", "Set up an agent to report here."),
        "hook": ("Send", "Record, and perhaps gate, one tool call of a coding agent."),
    },
    "mcp_gate": {"gate": ("Send", "Stand in front of an MCP server, and hold or deny its tool calls.")},
    "mcp": {"mcp": ("Send", "Offer work, messages and approvals to an agent, over MCP.")},
    "schemas": {"schemas": ("Send", "Register and check your own event types.")},
    "webhooks": {
        "subscriptions": ("Deliver", "Manage webhook subscriptions."),
        "deliveries": ("Deliver", "Inspect and repeat webhook deliveries."),
        "listen": ("Deliver", "Receive webhooks on this machine and check their signatures."),
    },
    "executions": {"executions": ("Read", "Show what an agent's run did, and on whose authority.")},
    "spend": {"spend": ("Read", "Report what model calls cost."), "budgets": ("Read", "Manage spending limits.")},
    "access_map": {"access": ("Read", "Show who touched what, and where that drifts from what is permitted.")},
    "adoption": {"metrics": ("Read", "Report adoption metrics.")},
    "findings": {"findings": ("Read", "List security findings.")},
    "search": {"search": ("Read", "Find an effect, run, session, agent, approval, resource or event.")},
    "prices": {"prices": ("Read", "Keep your own prices for models, and reprice past spend.")},
    "telemetry": {},
    "guardrails": {},
    "approvals": {"approvals": ("Coordinate", "Ask for approvals and decide them.")},
    "agents": {"agents": ("Coordinate", "List agents, and suspend or resume them.")},
    "work": {
        "work": ("Coordinate", "Manage work items and leases."),
        "messages": ("Coordinate", "Send messages and read an inbox."),
        "handoffs": ("Coordinate", "Hand work from one owner to another."),
    },
    "peers": {"bindings": ("Coordinate", "Give work to remote agents and tools.")},
    "workflows": {"workflows": ("Coordinate", "Save and run workflows.")},
    "overview": {},
    "modules": {"bus": ("Deliver", "Inspect and repeat the events that a server module gave up on.")},
    "health": {},
    "grpc": {},
}
