"""OCSF: findings as Detection Findings, access and calls as API Activity, and the rest as Base Events.

Nothing is lost in the mapping, because the whole envelope travels under `unmapped`.
"""

from typing import Any

import msgspec

from factbus.events.event import Event, envelope, event_of
from factbus.events.payloads import AdminRecorded, CostSample, EdgeObservation, FindingReport
from factbus.events.record import Record

OCSF_VERSION = "1.3.0"

_BASE_EVENT = {"class_uid": 0, "class_name": "Base Event", "category_uid": 0}
_DETECTION_FINDING = {"class_uid": 2004, "class_name": "Detection Finding", "category_uid": 2}
_API_ACTIVITY = {"class_uid": 6003, "class_name": "API Activity", "category_uid": 6}

_UNKNOWN, _CREATE, _READ, _UPDATE, _DELETE, _OTHER = 0, 1, 2, 3, 4, 99
_ACTIVITY_OF_MODE = {"read": _READ, "write": _UPDATE, "readwrite": _UPDATE, "unknown": _UNKNOWN}
_ACTIVITY_OF_ACTION = {"created": _CREATE, "updated": _UPDATE, "deleted": _DELETE, "revoked": _DELETE}
_SEVERITY_IDS = {"info": 1, "low": 2, "medium": 3, "high": 4, "critical": 5}
_STATUS_OF_TOOL_EVENT = {"tool.completed": 1, "tool.failed": 2, "tool.rejected": 2, "tool.outcome_unknown": 0}


def ocsf_event(record: Record) -> bytes:
    event = event_of(record)
    mapped = {"severity_id": _SEVERITY_IDS["info"], "activity_id": _OTHER, **_class_fields(event, record)}
    if mapped["activity_id"] == _OTHER:
        mapped["activity_name"] = event.type
    metadata = {
        "version": OCSF_VERSION,
        "product": {"name": "factbus", "vendor_name": "factbus"},
        "uid": event.id,
        "event_code": event.type,
        "sequence": event.seq,
        "tenant_uid": event.tenant,
        "log_provider": event.source,
        "logged_time": int(record.header.observed_at.timestamp() * 1000),
    }
    if event.context and event.context.execution_id:
        metadata["correlation_uid"] = event.context.execution_id
    return msgspec.json.encode(
        {
            **mapped,
            "type_uid": mapped["class_uid"] * 100 + mapped["activity_id"],
            "time": int(record.header.event_time.timestamp() * 1000),
            "metadata": metadata,
            "unmapped": msgspec.Raw(envelope(record)),
        }
    )


def _class_fields(event: Event, record: Record) -> dict[str, Any]:
    def api_activity(actor: str | None, operation: str, **more: Any) -> dict[str, Any]:
        return {
            **_API_ACTIVITY,
            "actor": {"user": {"uid": actor}} if actor else {"app_name": event.source},
            "api": {"operation": operation},
            "src_endpoint": {"svc_name": event.source},
            **more,
        }

    match event.payload:
        case FindingReport() as finding:
            return _detection_finding(event, finding)
        case EdgeObservation() as edge if edge.source not in ("policy", "mcp_annotation"):  # those are not activity
            resources = [{"type": edge.resource_kind, "uid": edge.resource_ref}]
            activity = _ACTIVITY_OF_MODE[edge.mode]
            return api_activity(edge.origin_ref, edge.tool_ref or edge.mode, activity_id=activity, resources=resources)
        case CostSample() as cost:
            resources = [{"type": "model", "uid": f"{cost.provider_ref}/{cost.model_ref}"}]
            return api_activity(cost.actor or cost.agent_ref, event.type, resources=resources)
        case AdminRecorded() as act:
            resources = [{"type": act.subject_kind, "uid": act.subject_id}]
            activity = _ACTIVITY_OF_ACTION.get(act.action.rpartition(".")[2], _OTHER)
            return api_activity(record.header.submitted_by, act.action, activity_id=activity, resources=resources)
    if tool := getattr(event.payload, "tool", None):
        status = {"status_id": _STATUS_OF_TOOL_EVENT[event.type]} if event.type in _STATUS_OF_TOOL_EVENT else {}
        return api_activity(record.header.actor.id if record.header.actor else None, tool.name, **status)
    return _BASE_EVENT


def _detection_finding(event: Event, finding: FindingReport) -> dict[str, Any]:
    frameworks = [*(finding.owasp_llm or ()), *(finding.owasp_asi or ()), *(finding.atlas or ())]
    return {
        **_DETECTION_FINDING,
        "activity_id": _CREATE,
        "severity_id": _SEVERITY_IDS[finding.severity],
        "message": finding.title,
        "finding_info": {"uid": event.id, "title": finding.title, "types": [finding.kind, *frameworks]},
        "resources": [{"type": finding.subject_kind, "uid": finding.subject_ref}],
    }
