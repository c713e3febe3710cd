"""AWS CloudTrail: which principal called which service about which resource. Object keys are not recorded."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from factbus.connectors.accesses import AccessMode, ResourceAccess
from factbus.connectors.importers.importer import Importer, Skipped, event_id, finding, identity_edge
from factbus.events.event import Event
from factbus.events.payloads.fields import Time

SOURCE = "cloudtrail"

# Where a call names its resources when the record lists none: for each kind, the paths in the request's parameters.
# A path passes through lists, and `*` is any key.
NAMED_IN_REQUEST = {
    "bedrock": {"bedrock.agent": ["agentId"], "bedrock.knowledgebase": ["knowledgeBaseId"]},
    "dynamodb": {
        "dynamodb.table": [
            "tableName",
            "requestItems.tableName",
            "transactItems.tableName",
            "transactItems.*.tableName",
        ]
    },
    "ec2": {
        "ec2.instance": ["instanceId", "instancesSet.items.instanceId"],
        "ec2.volume": ["volumeId", "volumeSet.items.volumeId"],
        "ec2.snapshot": ["snapshotId", "snapshotSet.items.snapshotId"],
        "ec2.securitygroup": ["groupId", "securityGroupIdSet.items.groupId"],
        "ec2.resource": ["resourcesSet.items.resourceId"],
    },
    "ecr": {"ecr.repository": ["repositoryName", "repositoryNames"]},
    "ecs": {"ecs.service": ["service", "services"], "ecs.task": ["task", "tasks"]},
    "iam": {"iam.role": ["roleName"], "iam.policy": ["policyArn"]},
    "kinesis": {"kinesis.stream": ["streamName"]},
    "kms": {"kms.key": ["keyId"]},
    "lambda": {"lambda.function": ["functionName"]},
    "logs": {"logs.loggroup": ["logGroupName", "logGroupNames", "logGroupIdentifier", "logGroupIdentifiers"]},
    "rds": {"rds.dbinstance": ["dBInstanceIdentifier"], "rds.dbcluster": ["dBClusterIdentifier"]},
    "secretsmanager": {"secretsmanager.secret": ["secretId", "secretIdList"]},
    "sns": {"sns.topic": ["topicArn"]},
    "sqs": {"sqs.queue": ["queueUrl"]},
    "ssm": {"ec2.instance": ["instanceIds"]},
    "sts": {"iam.role": ["roleArn"]},
}
_ARN_PARAMETER = re.compile(r"arn(?:s|list)?\Z", re.IGNORECASE)
_ARN = re.compile(r"arn:[\w-]+:([\w-]+):[\w-]*:\w*:(?:([\w-]+)[:/])?")
_DENIED = re.compile(r"AccessDenied|Unauthori[sz]ed|NotAuthorized|Forbidden|AuthorizationError|AuthFailure")
_ROLE_SESSION = re.compile(r"arn:([\w-]+):sts::(\w*):assumed-role/([^/]+)")
_BUCKET_OF_OBJECT = re.compile(r"arn:[\w-]+:s3(?::::|[\w-]*:[^/]+/)[^/]+")


class _Issuer(Struct):
    arn: str | None = None


class _Session(Struct, rename="camel"):
    session_issuer: _Issuer | None = None


class _Person(Struct, rename="camel"):
    user_id: str | None = None


class _Identity(Struct, rename="camel"):
    type: str | None = None
    arn: str | None = None
    invoked_by: str | None = None
    identity_provider: str | None = None
    account_id: str | None = None
    session_context: _Session | None = None
    on_behalf_of: _Person | None = None


class _Resource(Struct):
    type: str | None = None
    arn: str | None = field(default=None, name="ARN")


class _Call(Struct, rename="camel"):
    event_time: Time
    event_source: str
    event_name: str
    event_id: str | None = field(default=None, name="eventID")
    user_identity: _Identity | None = None
    read_only: bool | None = None
    error_code: str | None = None
    error_message: str | None = None
    request_parameters: Any = None
    resources: list[_Resource] | None = None

    @property
    def service(self) -> str:
        return self.event_source.partition(".")[0]

    def parameter(self, name: str) -> str | None:
        value = self.request_parameters.get(name) if isinstance(self.request_parameters, dict) else None
        return value if isinstance(value, str) else None


class CloudTrail(Importer):
    def convert(self, record: dict[str, Any]) -> Iterator[Event | Skipped]:
        if isinstance(looked_up := record.get("CloudTrailEvent"), str):  # from `aws cloudtrail lookup-events`
            record = msgspec.json.decode(looked_up, type=dict)
        elif "detail-type" in record and isinstance(record.get("detail"), dict):  # from EventBridge
            record = record["detail"]
        if "digestEndTime" in record or "insightDetails" in record:
            yield Skipped("a digest or an Insights record, not a call")
            return
        call = msgspec.convert(record, _Call, strict=False)
        origin, is_exact = _origin(call.user_identity or _Identity())
        key, time, touched = call.event_id or record, call.event_time, _touched(call)
        if not origin:
            yield Skipped("names no identity")
        elif _DENIED.search(call.error_code or ""):
            title = f"AWS denied {call.service}:{call.event_name} on {', '.join(it.resource for it in touched)}"
            id_ = event_id(SOURCE, key, time=time)
            yield finding(id_, source=SOURCE, kind="access_denied", identity=origin, title=title, time=time)
        elif call.error_code or call.error_message:
            yield Skipped("the call failed")
        else:
            tool = f"{call.service}:{call.event_name}"
            for touch in touched:
                edge = identity_edge(origin, touch, is_exact=is_exact, time=time, source="cloudtrail", tool_ref=tool)
                yield Event.of(edge, id=event_id(SOURCE, key, *touch, time=time), source=SOURCE)


def _origin(identity: _Identity) -> tuple[str | None, bool]:
    """The principal, and whether that is the caller itself. A role's session name is dropped: it may be an e-mail."""
    issuer = identity.session_context and identity.session_context.session_issuer
    if identity.type == "AssumedRole" and issuer and issuer.arn:
        return issuer.arn, True
    if session := _ROLE_SESSION.match(identity.arn or ""):
        return session.expand(r"arn:\1:iam::\2:role/\3"), True
    if name := identity.arn or identity.invoked_by or (identity.on_behalf_of or _Person()).user_id:
        return name, True
    return identity.identity_provider or identity.account_id, False


def _touched(call: _Call) -> list[ResourceAccess]:
    mode: AccessMode = "unknown" if call.read_only is None else "read" if call.read_only else "write"
    if call.service.startswith("bedrock") and (model := call.parameter("modelId")):
        return [ResourceAccess("bedrock.model", model, mode)]
    if call.service.startswith("s3") and (buckets := _buckets(call, mode)):
        return buckets
    listed = (
        ResourceAccess((each.type or "aws.resource").removeprefix("AWS::").replace("::", ".").lower(), each.arn, mode)
        for each in call.resources or ()
        if each.arn and not _BUCKET_OF_OBJECT.match(each.arn)
    )
    found = dict.fromkeys(listed) or dict.fromkeys(ResourceAccess(*each, mode) for each in _named(call) or _arns(call))
    return list(found) or [ResourceAccess("aws.service", call.event_source, mode)]


def _named(call: _Call) -> list[tuple[str, str]]:
    """The kinds and names in the parameters that we know the service to use."""
    request, kinds = call.request_parameters, NAMED_IN_REQUEST.get(call.service, {})
    if call.service == "ssm" and "Parameter" in call.event_name:  # In its other calls a name is a document's.
        kinds = {"ssm.parameter": ["name", "names", "path"]}
    if call.service == "dynamodb" and isinstance(request, dict) and isinstance(request.get("requestItems"), dict):
        request = {"tableName": list(request["requestItems"])}
    return [(kind, name) for kind, paths in kinds.items() for path in paths for name in _at(request, path.split("."))]


def _arns(call: _Call) -> list[tuple[str, str]]:
    """The ARNs in parameters that are named for them, such as `resourceArn` or `certificateArnList`."""
    request = call.request_parameters if isinstance(call.request_parameters, dict) else {}
    arns = (arn for name in request if _ARN_PARAMETER.search(name) for arn in _at(request, [name]))
    parsed = ((arn, parts) for arn in arns if (parts := _ARN.match(arn)))
    return [
        ("s3.bucket", bucket[0])
        if (bucket := _BUCKET_OF_OBJECT.match(arn))
        else (f"{parts[1]}.{parts[2] or 'resource'}".lower(), arn)
        for arn, parts in parsed
    ]


def _at(value: object, path: list[str]) -> list[str]:
    match value, path:
        case list(items), _:
            return [name for item in items for name in _at(item, path)]
        case dict(members), [key, *rest]:
            return _at(list(members.values()) if key == "*" else members.get(key), rest)
        case str(name), [] if name and name != "HIDDEN_DUE_TO_SECURITY_REASONS":
            return [name]
    return []


def _buckets(call: _Call, mode: AccessMode) -> list[ResourceAccess]:
    resources = [(each.type or "", each.arn) for each in call.resources or () if each.arn]
    listed = [arn for kind, arn in resources if kind.endswith("Bucket")]
    holding = [bucket[0] for _, arn in resources if (bucket := _BUCKET_OF_OBJECT.match(arn))]

    def arn_of(name: str) -> str:
        return next((arn for arn in listed if arn.endswith(f":{name}")), f"arn:aws:s3:::{name}")

    name = call.parameter("bucketName")
    targets = listed or ([arn_of(name)] if name else holding)
    if not (copied := unquote(call.parameter("x-amz-copy-source") or "").lstrip("/")):
        return [ResourceAccess("s3.bucket", arn, mode) for arn in dict.fromkeys(targets)]
    through = _BUCKET_OF_OBJECT.match(copied)
    source = through[0] if through else arn_of(copied.partition("/")[0])
    target = next((arn for arn in targets if arn != source), arn_of(name) if name else source)
    return [ResourceAccess("s3.bucket", target, "write"), ResourceAccess("s3.bucket", source, "read")]
