"""The shapes that a delivery's body can take."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from factbus.events.event import envelope
from factbus.events.record import Record
from factbus.features.webhooks.formats.cloudevents import cloud_event
from factbus.features.webhooks.formats.ocsf import ocsf_event
from factbus.features.webhooks.formats.slack import slack_message
from factbus.features.webhooks.formats.splunk import splunk_event

FormatName = Literal["envelope", "cloudevents", "ocsf", "splunk_hec", "slack"]


class Format(NamedTuple):
    """How to write one event, how to join several, and what to call each."""

    write: Callable[[Record], bytes]
    join: Callable[[Sequence[bytes]], bytes] = lambda events: b"[%b]" % b",".join(events)
    content_type: str = "application/json"
    batch_content_type: str = "application/json"


def format_named(name: FormatName, *, public_url: str) -> Format:
    match name:
        case "envelope":
            return Format(envelope)
        case "cloudevents":
            return Format(
                cloud_event,
                content_type="application/cloudevents+json; charset=utf-8",
                batch_content_type="application/cloudevents-batch+json; charset=utf-8",
            )
        case "ocsf":
            return Format(ocsf_event)
        case "splunk_hec":
            return Format(splunk_event, join=b"\n".join)  # a collector takes objects end to end
        case "slack":
            return Format(lambda record: slack_message(record, public_url))
