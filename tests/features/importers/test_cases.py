"""Inputs that are easy to misread: failed system calls, lists of resources, wrapped logs and other encodings."""

import json

import pytest

from tests.support.cli import run_cli
from tests.support.importing import audit_line, write_json_lines


@pytest.mark.parametrize(
    "name",
    [
        "13-tetragon-delete",
        "14-tetragon-not-found",
        "18-cloudtrail-resource-lists",
        "19-pgaudit-wrapped",
        "25-tetragon-monitor-mode",
    ],
)
def test_a_shared_case_gives_its_right_value(destination, shared, name):
    case = json.loads((shared / "cases" / name / "case.json").read_text())
    assert destination.take(case["door"].split()[1], shared / "cases" / name / case["file"]).problems == []
    fields = "OriginRef", "ResourceKind", "ResourceRef", "Mode"
    edges = [[edge[field] for field in fields] for edge in destination.payloads("edge.observed")]
    assert (edges, destination.findings) == (case["right"].get("edges", []), [])


def argument(value):
    if isinstance(value, int):
        return {"int_arg": value}
    return {"string_arg": value} if isinstance(value, str) else value


def path(text):
    return {"path_arg": {"path": text}}


def probe(function, *arguments, result=None, action="POST"):
    body = {"process": {"binary": "bot", "cwd": "/srv"}, "function_name": function, "action": f"KPROBE_ACTION_{action}"}
    body |= {"args": [*map(argument, arguments)], "return": None if result is None else argument(result)}
    return {"process_kprobe": body, "node_name": "n", "time": "2026-03-02T09:00:00Z"}


@pytest.mark.parametrize(
    ("record", "touched"),
    [
        (probe("security_path_unlink", path("/mnt/a"), path("/a/old.db")), {"/mnt/a/old.db": "write"}),
        (probe("security_path_rmdir", path("/a")), {"/a": "write"}),
        (probe("security_inode_unlink", path("/a/b")), {"/a/b": "write"}),
        (probe("security_path_rename", path("/a"), path("/b")), {"/a": "write", "/b": "write"}),
        (probe("security_path_rename", *map(path, ["/a", "x", "/b", "y"])), {"/a/x": "write", "/b/y": "write"}),
        (probe("__x64_sys_unlinkat", -100, "../tmp/x", 0, result=0), {"/tmp/x": "write"}),
        (probe("__arm64_sys_renameat2", -100, "a", 5, "b"), {"/srv/a": "write", "b": "write"}),
        (probe("__x64_sys_symlink", "/etc/shadow", "/tmp/s"), {"/tmp/s": "write"}),
        (probe("__x64_sys_setxattr", "/a", "user.note"), {"/a": "write"}),
        (probe("__x64_sys_openat", -100, "/a", 0o1101, result=3), {"/a": "write"}),
        (probe("__x64_sys_open", "/a", 0o2000002, result=3), {"/a": "readwrite"}),
        (probe("__x64_sys_openat", -100, "/a"), {"/a": "unknown"}),
        (probe("vfs_read", path("/a")), {"/a": "read"}),
        (probe("__x64_sys_write", 1, "a secret"), {}),
        (probe("security_file_permission", path("/a"), 4, result=0, action="SIGKILL"), {"/a": "read"}),
        (probe("__x64_sys_unlink", "/a", result=-2), {}),
        (probe("sys_connect", {"sockaddr_arg": {"addr": "::1", "port": 80}}, result=-115), {"[::1]:80": "unknown"}),
    ],
)
def test_tetragon_records_what_a_call_did(destination, tmp_path, record, touched):
    assert destination.take("tetragon", write_json_lines(tmp_path / "t.json", record)).problems == []
    assert ({resource: mode for _, resource, mode in destination.edges}, destination.findings) == (touched, [])


@pytest.mark.parametrize(
    "outcome",
    [{"result": -1}, {"result": -13}, {"result": {"size_arg": str(2**64 - 13)}}, {"result": -2, "action": "OVERRIDE"}],
)
def test_tetragon_reports_a_refusal(destination, tmp_path, outcome):
    destination.take("tetragon", write_json_lines(tmp_path / "t.json", probe("sys_unlink", "/a", **outcome)))
    assert (destination.edges, destination.findings) == ({}, ["The kernel refused sys_unlink on /a"])


CERTIFICATE = "arn:aws:acm:eu-west-1:1:certificate/c1"


@pytest.mark.parametrize(
    ("call", "request_", "kind", "names"),
    [
        ("ssm:GetParameters", {"names": ["/a", "/b"]}, "ssm.parameter", ["/a", "/b"]),
        ("ssm:GetDocument", {"name": "Deploy"}, "aws.service", ["ssm.amazonaws.com"]),
        ("ec2:StopInstances", {"instancesSet": {"items": [{"instanceId": "i-1"}]}}, "ec2.instance", ["i-1"]),
        ("ec2:DescribeInstances", {"instancesSet": {}}, "aws.service", ["ec2.amazonaws.com"]),
        ("dynamodb:BatchGetItem", {"requestItems": [{"tableName": "a"}] * 2}, "dynamodb.table", ["a"]),
        ("dynamodb:BatchWriteItem", {"requestItems": {"a": [], "b": []}}, "dynamodb.table", ["a", "b"]),
        ("dynamodb:TransactWriteItems", {"transactItems": [{"put": {"tableName": "a"}}]}, "dynamodb.table", ["a"]),
        ("acm:DeleteCertificate", {"certificateArn": CERTIFICATE}, "acm.certificate", [CERTIFICATE]),
        ("rekognition:Detect", {"imageArns": ["arn:aws:s3:::docs/ann.png"]}, "s3.bucket", ["arn:aws:s3:::docs"]),
    ],
)
def test_cloudtrail_finds_resources_in_lists_and_nested_parameters(destination, tmp_path, call, request_, kind, names):
    service, name = call.split(":")
    record = {"eventTime": "2026-03-02T09:00:00Z", "eventSource": f"{service}.amazonaws.com", "eventName": name}
    record |= {"userIdentity": {"arn": "arn:aws:iam::1:user/bot"}, "requestParameters": request_}
    destination.take("cloudtrail", write_json_lines(tmp_path / "trail.json", record))
    edges = destination.payloads("edge.observed")
    assert [(edge["ResourceKind"], edge["ResourceRef"]) for edge in edges] == [(kind, name) for name in names]


AUDIT = 'AUDIT: SESSION,1,1,READ,SELECT,TABLE,public.orders,"SELECT secret,\nmore",<none>'
RDS = {"timestamp": 1772442000000, "message": f"2026-03-02 09:00:00 UTC:10.0.0.7(5000):clerk@erp:[7]:LOG:  {AUDIT}"}
POD = {"log_time": "2026-03-02 09:00:00.120 UTC", "user_name": "clerk", "process_id": "7", "error_severity": "LOG"}
POD_AUDIT = {"audit_type": "SESSION", "statement_id": "1", "substatement_id": "1", "class": "READ", "command": "SELECT"}
POD_AUDIT |= {"object_type": "TABLE", "object_name": "public.orders", "statement": "SELECT secret"}
GOOGLE = {"auditClass": "READ", "auditType": "SESSION", "command": "SELECT", "statementId": 1.0, "substatementId": 1}
GOOGLE |= {"object": "public.orders", "objectType": "TABLE", "user": "clerk", "statement": "SELECT secret"}


def google(**fields):
    request = GOOGLE | {"databaseSessionId": 7} | fields
    return {"timestamp": "2026-03-02T09:00:00.123456789Z", "protoPayload": {"request": request}}


WRAPPED = {
    "operator": [{"logger": "wal", "msg": "Saved"}, {"logger": "pgaudit", "record": POD | {"audit": POD_AUDIT}}],
    "container": {"log": json.dumps({"record": POD | {"message": AUDIT}}) + "\n"},
    "cloud-sql": [google(chunkIndex="1"), google(chunkIndex="2"), {"protoPayload": {"methodName": "login"}}],
    "cloud-sql-text": {"textPayload": f"2026-03-02 09:00:00.120 UTC [7]: [1-1] db=erp,user=clerk LOG:  {AUDIT}"},
    "filter-log-events": {"events": [RDS], "searchedLogStreams": [], "nextToken": "abc"},
    "subscription": {"messageType": "DATA_MESSAGE", "logEvents": [RDS]},
    "insights": {"results": [[{"field": "@message", "value": RDS["message"]}]], "status": "Complete"},
    "insights-export": [{"@timestamp": "2026-03-02 09:00:00.000", "@message": RDS["message"]}],
}  # fmt: skip


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrapper", WRAPPED)
def test_pgaudit_is_read_inside_a_services_json(destination, tmp_path, wrapper, indent):
    (tmp_path / "log.json").write_text(json.dumps(WRAPPED[wrapper], indent=indent))
    assert destination.take("pgaudit", tmp_path).problems == []
    assert destination.edges == {("clerk", "public.orders", "read"): 1}
    assert b"secret" not in destination.received


def test_a_record_that_is_not_utf8_is_refused_and_the_rest_imported(destination, tmp_path):
    (tmp_path / "a.log").write_text(audit_line(1, table="données") + audit_line(2, table="kept"), "cp1252")
    (problem,) = destination.take("pgaudit", tmp_path).problems
    assert (problem.line, "not UTF-8" in problem.message) == (1, True)
    assert destination.edges == {("clerk", "kept", "read"): 1}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("grants", "grants:\n- mode: read\n  origin: bot\n  resource_kind: file\n  resource: /café"),
        ("tetragon", json.dumps(probe("sys_unlink", "/café"), ensure_ascii=False)),
        ("pgaudit", audit_line(table="café")),
    ],
)
def test_another_encoding_is_named_and_nothing_garbled_is_sent(destination, tmp_path, kind, text, encoding):
    (tmp_path / "file").write_text(text, encoding)
    problem, *_ = destination.take(kind, tmp_path / "file").problems
    assert ("UTF-16 or Windows-1252" in problem.message, destination.received) == (True, b"")


@pytest.mark.parametrize(
    "command",
    [
        "verify nothing.zip --after-checkpoint FILE",
        "verify nothing.zip --key FILE",
        "backup out.zip --config FILE",
        "schemas check custom.a FILE nothing.zip",
    ],
)
def test_other_commands_name_the_encoding_too(tmp_path, command):
    (tmp_path / "file").write_text("{}", "utf-16")
    ran = run_cli(*(tmp_path / "file" if word == "FILE" else word for word in command.split()))
    assert (ran.code != 0, "UTF-16" in ran.err) == (True, True), ran.err
