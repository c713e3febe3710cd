"""What each source writes beyond the everyday case."""

import json

import pytest

from factbus.events.masking import scrub_id
from tests.support.importing import write_json_lines

ROLE = "arn:aws:iam::1:role/bot"


def aws_call(name="GetObject", **fields):
    identity = {"type": "AssumedRole", "arn": "arn:aws:sts::1:assumed-role/bot/ann@corp.example"}
    call = {"eventTime": "2026-03-02T09:00:00Z", "eventSource": "s3.amazonaws.com", "eventName": name}
    return call | {"eventID": "e1", "userIdentity": identity, "readOnly": True} | fields


@pytest.mark.parametrize(
    ("record", "touched"),
    [
        (aws_call(resources=[{"ARN": "arn:aws:s3:::docs/ann@corp.example"}]), {("arn:aws:s3:::docs", "read")}),
        (
            aws_call("CopyObject", requestParameters={"bucketName": "to", "x-amz-copy-source": "%2Ffrom%2Fann@corp"}),
            {("arn:aws:s3:::to", "write"), ("arn:aws:s3:::from", "read")},
        ),
        (
            {"CloudTrailEvent": json.dumps(aws_call(requestParameters={"bucketName": "docs"}, readOnly="false"))},
            {("arn:aws:s3:::docs", "write")},
        ),
        ({"detail-type": "AWS API Call", "detail": aws_call("ListBuckets")}, {("s3.amazonaws.com", "read")}),
        (aws_call(errorCode="NoSuchKey"), set()),
        ({"insightDetails": {}}, set()),
    ],
)
def test_cloudtrail_names_the_role_and_the_bucket_but_not_the_session_or_the_key(
    destination, tmp_path, record, touched
):
    tally = destination.take("cloudtrail", write_json_lines(tmp_path / "trail.json", record))
    assert destination.edges == {(ROLE, *touch): 1 for touch in touched}
    assert (tally.skipped.total(), tally.problems) == (0 if touched else 1, [])
    assert b"ann@" not in destination.received


def test_a_bad_record_in_a_one_line_file_is_reported_by_its_number(destination, tmp_path):
    records = [aws_call(), aws_call(eventTime="yesterday"), aws_call(eventID="e3")]
    tally = destination.take("cloudtrail", write_json_lines(tmp_path / "trail.json", {"Records": records}))
    (problem,) = tally.problems
    assert (tally.imported, "eventTime" in problem.message) == (2, True)
    assert str(problem).endswith("trail.json, line 1, record 2")


def test_tetragon_tells_reads_writes_and_refusals_apart_to_the_nanosecond(destination, tmp_path):
    def probe(nanosecond, function, *args, **fields):
        body = {"process": {"binary": "/bin/bot"}, "function_name": function, "args": args} | fields
        return {"process_kprobe": body, "node_name": "n1", "time": f"2026-03-02T09:00:00.00000000{nanosecond}Z"}

    file = {"file_arg": {"path": "/a"}}
    events = write_json_lines(
        tmp_path / "tetragon.log",
        probe(1, "security_file_permission", file, {"int_arg": 6}),
        probe(2, "security_file_permission", file, {"int_arg": 6}),
        probe(3, "security_mmap_file", file, {"uint_arg": 1}, {"int_arg": 2}),
        probe(4, "security_path_truncate", {"path_arg": {"path": "/sk-ant-api03-abcdefghijkl"}}),
        probe(5, "tcp_connect", {"sock_arg": {"daddr": "2001:db8::1", "dport": 443}}),
        probe(6, "tcp_close", {"sock_arg": {"daddr": "2001:db8::1", "dport": 443}}),
        probe(7, "security_file_permission", file, {"int_arg": 2}, action="KPROBE_ACTION_SIGKILL"),
    )
    destination.take("tetragon", events)
    assert destination.edges == {
        ("n1:/bin/bot", "/a", "readwrite"): 2,
        ("n1:/bin/bot", "/a", "read"): 1,
        ("n1:/bin/bot", scrub_id("/sk-ant-api03-abcdefghijkl"), "write"): 1,
        ("n1:/bin/bot", "[2001:db8::1]:443", "unknown"): 1,
    }
    assert destination.findings == ["The kernel refused security_file_permission on /a"]


def test_an_mcp_listing_needs_a_server_and_assumes_the_worst_of_its_hints(destination, tmp_path):
    tools = [
        {"name": "a", "annotations": {"title": "A"}},
        {"name": 7},
        {"name": "c", "annotations": {"openWorldHint": False}},
    ]
    listing = write_json_lines(tmp_path / "crm.tools.json", {"tools": tools})
    other = write_json_lines(tmp_path / "git.initialize.json", {"result": {"serverInfo": {"name": "git"}}})

    assert "--server" in destination.take("mcp", other, listing).problems[0].message
    assert "Tool 2" in destination.take("mcp", listing, server="crm").problems[0].message
    assert destination.edges == {("crm", "crm/a", "unknown"): 1, ("crm", "crm/c", "readwrite"): 1}
    assert destination.payloads("edge.observed")[1]["Labels"]["destructive"] == "true"


def test_an_a2a_stream_gives_one_edge_a_task_and_none_for_a_task_that_ends_rejected(destination, tmp_path):
    def update(task, state):
        return {
            "result": {"statusUpdate": {"taskId": task, "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}}
        }

    states = [("1", "SUBMITTED"), ("2", "WORKING"), ("3", "WORKING"), ("1", "COMPLETED"), ("2", "REJECTED")]
    stream = write_json_lines(tmp_path / "stream.jsonl", *(update(*each) for each in states))
    destination.take("a2a", stream, server="payer", origin="planner")

    assert destination.edges == {("planner", "payer", "unknown"): 2}
    assert [edge["Labels"]["task_state"] for edge in destination.payloads("edge.observed")] == ["completed", "working"]
    assert [step["operation_id"] for step in destination.payloads("tool.rejected")] == ["2"]


GRANTS = """\
grants:
  - {origin: no, resource_kind: file, resource: [/a, 2026-01-01], mode: read}
  - {origin: bot, resource_kind: file, resource: /b, mode: delete}
  - {origin: bot, origin_kind: agent, resource_kind: file, resource: /c, mode: write}
"""


def test_grants_are_read_as_text_and_a_bad_one_is_reported_by_line(destination, tmp_path):
    (tmp_path / "grants.yaml").write_text(GRANTS)
    (problem,) = destination.take("grants", tmp_path).problems
    assert (problem.line, "mode" in problem.message) == (3, True)
    assert set(destination.edges) == {("no", "/a", "read"), ("no", "2026-01-01", "read"), ("bot", "/c", "write")}


@pytest.mark.parametrize(
    "text", ["", "grants: []", "grants: [a, b", "grant:\n- a", "\x00", "&a [*a]", "[" * 5000], ids=len
)
def test_a_file_that_is_not_grants_gets_a_message(destination, tmp_path, text):
    (tmp_path / "grants.yaml").write_text(text)
    tally = destination.take("grants", tmp_path)
    assert (tally.imported, tally.malformed) == (0, 1)


def test_two_files_cannot_silently_replace_each_others_grants(destination, tmp_path):
    for name in ("grants.yaml", "grants.yml"):
        (tmp_path / name).write_text(GRANTS.replace("delete", "read"))
    assert "`name:`" in destination.take("grants", tmp_path).problems[0].message
