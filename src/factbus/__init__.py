"""The flight recorder and event bus for AI agents.

The names in `__all__` are the public Python API. Each is imported on first use, so that a short-lived process
pays only for what it touches.
"""
# ruff: noqa: F405

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from factbus.api.events import Receipt
    from factbus.bus.memory import MemoryBus
    from factbus.bus.nats import NatsBus
    from factbus.bus.protocol import Bus, Subscription
    from factbus.client.clients import AsyncClient, Client
    from factbus.client.digests import digest
    from factbus.client.http import UnreachableError
    from factbus.client.outbox import Outbox
    from factbus.client.spool import Backlogged, Refused, SpoolError
    from factbus.errors import (
        ConflictError,
        FactbusError,
        ForbiddenError,
        InvalidError,
        NotFoundError,
        PreconditionFailedError,
        RateLimitedError,
        TooLargeError,
        UnauthenticatedError,
        UnavailableError,
    )
    from factbus.events.event import Event
    from factbus.events.payloads import *  # noqa: F403
    from factbus.events.record import Actor, Context
    from factbus.events.signatures import WebhookRejectedError, verify_signature, verify_webhook, verify_webhook_batch
    from factbus.features.approvals.client import Approval, ApprovalDeniedError
    from factbus.features.approvals.client.gatekeeper import AgentStoppedError, ToolDeniedError
    from factbus.features.executions.client.recorder import Run
    from factbus.features.executions.client.steps import ModelCall, ToolCall
    from factbus.features.peers.api import Binding, BindingSpec
    from factbus.features.work.api.model import DecisionRequest, Handoff, Leased, Message, Party, WorkItem
    from factbus.features.work.client.jobs import Job, LeaseLostError
    from factbus.features.work.client.work import NothingToClaimError
    from factbus.features.workflows.api import WorkflowRun

__version__ = "0.1.0"
__all__ = [
    "Actor", "AdminRecorded", "AgentStoppedError",
    "Approval", "ApprovalDeniedError", "ApprovalRecorded", "ApprovalRequest",
    "ApprovalResolution", "AsyncClient", "AuditRecord", "Authorization", "Backlogged", "Binding", "BindingSpec", "Bus",
    "Client", "ConflictError", "Context", "CostSample", "DecisionRequest", "DecisionRequestEvent",
    "DirectNoticeAcknowledgedV1", "DirectNoticeAvailableV1", "EdgeObservation", "EffectConfirmed", "Event",
    "ExternalReference", "FactbusError", "FindingReport", "ForbiddenError", "Fulfillment", "Handoff", "HandoffEventV1",
    "InitialFulfillment", "InvalidError", "Job", "LeaseLostError", "Leased", "LedgerCheckpointed", "LedgerRedacted",
    "MemoryBus", "Message", "MessageDerivedV1", "MessageLifecycleV1", "MetricSample", "Model", "ModelCall",
    "ModelCalled", "NatsBus", "NotFoundError", "NothingToClaimError", "ObservedText", "Outbox", "Party", "Payload",
    "PolicyChange", "PolicyDecided", "PreconditionFailedError", "ProtocolBindingEvent", "RateLimitedError", "Receipt",
    "Recipient", "Refused", "RequestAccepted", "Run", "SpoolError", "Subscription", "TooLargeError", "Tool",
    "ToolAttempted", "ToolCall", "ToolCompleted", "ToolDeniedError", "ToolFailed", "ToolOutcomeUnknown", "ToolProposed",
    "ToolRejected", "UnauthenticatedError", "UnavailableError", "UnreachableError", "WebhookRejectedError",
    "WorkEventFact", "WorkItem", "WorkflowMessageCarrierV1", "WorkflowRun", "WorkflowSignal", "digest",
    "verify_signature", "verify_webhook", "verify_webhook_batch",
]  # fmt: skip

# Searched in this order, cheapest first.
_HOMES = (
    "errors", "events.record", "events.event", "events.payloads", "events.signatures", "features.work.api.model",
    "features.peers.api", "bus.protocol", "bus.memory", "client.http", "api.events", "client.spool",
    "client.digests", "features.approvals.client", "features.work.client.jobs", "features.work.client.work",
    "features.workflows.api", "features.executions.client.steps", "features.executions.client.recorder",
    "client.clients", "client.outbox", "bus.nats",
)  # fmt: skip

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'factbus' has no attribute {name!r}")
        homes = (import_module(f"factbus.{home}") for home in _HOMES)
        globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
