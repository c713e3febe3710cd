"""Splunk's HTTP Event Collector."""

import msgspec

from factbus.events.event import envelope
from factbus.events.record import Record


def splunk_event(record: Record) -> bytes:
    return msgspec.json.encode(
        {
            "time": max(round(record.header.event_time.timestamp(), 3), 0),  # a collector refuses a negative time
            "source": record.source,
            "sourcetype": f"factbus:{record.type}",
            "event": msgspec.Raw(envelope(record)),
        }
    )
