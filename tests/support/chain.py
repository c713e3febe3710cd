"""A check of a log's chain that shares no code with the ledger."""

import hashlib
import json

import rfc8785


def whole_chain(lines):
    """The records in these lines, once they have been shown to be numbered from 1 and each linked to the last."""
    records, previous = [json.loads(line) for line in lines], "0" * 64
    for seq, record in enumerate(records, 1):
        assert (record["sequence"], record["integrity"]["previous_event_hash"]) == (seq, f"sha256:{previous}")
        header = {name: value for name, value in record.items() if name not in {"salt", "payload", "extensions"}}
        previous = hashlib.sha256(b"\x00" + rfc8785.dumps(header)).hexdigest()
    return records


async def chain_of(server, tenant="default"):
    ledger, lines = server.services.ledger, []
    tenant = await ledger.tenant(tenant)
    size = await ledger.size(tenant)
    while len(lines) < size:
        lines += [record.line() for record in (await ledger.read(tenant, len(lines) + 1)).records]
    return whole_chain(lines)
