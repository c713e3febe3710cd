"""CloudEvents 1.0, in the structured JSON mode."""

from urllib.parse import quote

import msgspec

from factbus.events.catalog import CATALOG
from factbus.events.record import Record


def cloud_event(record: Record) -> bytes:
    header = record.header
    attributes = {
        "specversion": "1.0",
        "id": header.event_id,
        "source": f"/factbus/{quote(header.tenant_id, safe='')}/{quote(record.source, safe='')}",
        "type": header.event_type,
        "time": header.event_time,
        "datacontenttype": "application/json",
        "tenant": header.tenant_id,
        # Text, because an integer attribute has only 32 bits; padded, because this extension is compared as text.
        "sequence": f"{header.sequence:020d}",
    }
    if record.type not in CATALOG or CATALOG[record.type].has_context:
        context = {
            "actortype": header.actor and header.actor.type,
            "actorid": header.actor and header.actor.id,
            "executionid": header.execution_id,
            "parentexecutionid": header.parent_execution_id,
            "parenteventid": header.parent_event_id,
            "environment": header.environment,
            "region": header.region,
        }
        attributes |= {name: value for name, value in context.items() if value}
    return msgspec.json.encode({**attributes, "data": msgspec.Raw(record.payload or b"null")})
