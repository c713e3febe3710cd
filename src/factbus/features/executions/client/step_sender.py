"""Sending the steps of a client's runs through its spool."""

from factbus.client.sender import SpoolSender
from factbus.client.wire import stamped
from factbus.events.event import Event
from factbus.features.executions.client.steps import EventId
from factbus.features.inputs.client import input_entries

SEND_COSTS_SECONDS = 2


class StepSender:
    def __init__(self, sender: SpoolSender) -> None:
        self._sender = sender
        self._costs = self._costs_sent = 0

    def emit(self, event: Event, kept_input: object = None) -> EventId:
        event_id, body = stamped(event)
        self._sender.spool.add([body, *input_entries(event_id, kept_input)])
        self._sender.wake()
        self._costs += event.type == "cost.sampled"
        return EventId(event_id)

    def send_costs(self) -> bool:
        """Wait until the server has the costs emitted so far. Returns whether there were any to wait for."""
        costs = self._costs
        if costs == self._costs_sent:
            return False
        self._sender.flush(SEND_COSTS_SECONDS)
        self._costs_sent = costs
        return True
