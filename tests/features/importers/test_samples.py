"""Each source's sample files give the answers worked out for them, once, and leak nothing."""

import json
from collections import Counter

import pytest


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_edges(destination, wanted):
    found = Counter(
        (e["OriginKind"], e["OriginRef"], e["ResourceKind"], e["ResourceRef"], e["Mode"])
        for e in destination.payloads("edge.observed")
    )
    for edge in wanted:
        key = (edge["origin_kind"], edge["origin"], edge["resource_kind"], edge["resource"])
        mode = edge["mode"] if (*key, edge["mode"]) in found else edge.get("also_accept_mode")
        found[*key, mode] -= edge["count"]
    assert not any(found.values()), found


def assert_once_and_clean(destination, answers, *arguments, **options):
    again = destination.take(*arguments, **options)
    assert (again.imported, again.malformed, again.duplicates) == (0, 0, len(destination.events))
    for secret in answers.get("must_not_be_stored", ()):
        assert secret.encode() not in destination.received


@pytest.mark.parametrize("name", ["postgresql.log", "postgresql.csv", "postgresql.json"])
def test_pgaudit(shared, destination, name):
    folder = shared / "samples/pgaudit"
    answers = expected(folder)
    tally = destination.take("pgaudit", folder / name, prefix=answers["log_line_prefix"])

    assert_edges(destination, answers["edges"])
    edges = destination.payloads("edge.observed")
    applications = Counter(edge["Labels"]["application_name"] for edge in edges)
    assert applications == Counter(e["application_name"] for e in answers["edges"] for _ in range(e["count"]))
    assert edges[0]["ObservedAt"].startswith(answers["first_audit_time_utc"].removesuffix("Z"))
    payroll, orders, truncate = destination.findings
    assert ("payroll" in payroll, "orders" in orders, "TRUNCATE" in truncate) == (True, True, True)
    assert tally.imported + tally.skipped.total() == tally.records
    assert_once_and_clean(destination, answers, "pgaudit", folder / name)


def test_a_server_that_logs_in_three_formats_is_counted_once(shared, destination):
    tally = destination.take("pgaudit", *(shared / "samples/pgaudit").glob("postgresql.*"))
    assert (tally.imported, tally.duplicates) == (19, 38)


@pytest.mark.parametrize("kind", ["cloudtrail", "tetragon"])
def test_cloudtrail_and_tetragon(shared, destination, kind):
    folder = shared / "samples" / kind
    answers = expected(folder)
    for name, case in answers["files"].items():
        destination.events.clear()
        tally = destination.take(kind, folder / name)

        assert tally.records == case.get("records", case.get("events"))
        assert_edges(destination, case["edges"])
        for denied, title in zip(case.get("denied_not_edges", ()), destination.findings, strict=True):
            assert denied in title
        assert_once_and_clean(destination, answers, kind, folder / name)


def test_mcp(shared, destination):
    folder = shared / "samples/mcp"
    answers = expected(folder)
    for name, case in answers["files"].items():
        destination.events.clear()
        destination.take("mcp", folder / name)

        edges = destination.payloads("edge.observed")
        assert [(e["ResourceRef"], e["Mode"], e["Labels"]["destructive"] == "true") for e in edges] == [
            (tool["resource"], tool["mode"], tool["destructive"]) for tool in case["declared"]
        ]
        assert {(e["Source"], e["Confidence"]) for e in edges} == {(answers["source"], answers["confidence"])}
        assert_once_and_clean(destination, answers, "mcp", folder / name)
    assert destination.take("mcp", folder).duplicates == len(edges)


def test_a2a(shared, destination):
    folder = shared / "samples/a2a"
    answers = expected(folder)
    destination.take("a2a", folder)

    assert_edges(destination, answers["edges"])
    assert [edge["Labels"] for edge in destination.payloads("edge.observed")] == [
        {"task_id": task["task_id"], "context_id": task["context_id"], "task_state": task["final_state"]}
        for task in answers["tasks"]
    ]
    assert_once_and_clean(destination, answers, "a2a", *folder.glob("*.response.json"))


def test_claude_hooks(shared, destination):
    folder = shared / "samples/claude-code/hooks"
    answers = expected(folder)
    tally = destination.take("claude-hooks", folder / "hooks.jsonl")

    assert tally.records == answers["payloads"]
    assert_edges(destination, answers["edges"])
    proposed, completed, failed = (
        {step["operation_id"] for step in destination.payloads(f"tool.{name}")}
        for name in ("proposed", "completed", "failed")
    )
    assert failed == {call["tool_use_id"] for call in answers["failed_not_edges"]}
    assert proposed - completed - failed == set(answers["pre_without_post_not_edges"])
    assert_once_and_clean(destination, answers, "claude-hooks", folder / "hooks.jsonl")
