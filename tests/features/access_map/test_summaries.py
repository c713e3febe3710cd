"""Drift and the console's page read only what is new, and say what a reading of the whole map would."""

import random

import pytest

from factbus.features.access_map import summaries, summary
from factbus.features.access_map.api import DriftQuery
from factbus.store.transaction import Transaction
from tests.support.facts import an_event

DRIFT = "/v1/m/accessgraph/drift"


def edge(origin, resource, mode="read", signal="pg_audit", **fields):
    return an_event("edge.observed", OriginRef=origin, ResourceRef=resource, Mode=mode, Source=signal, **fields)


async def test_a_kept_summary_equals_a_new_one_whatever_happens_to_the_map(server, owner, monkeypatch):
    monkeypatch.setattr(summary, "MAX_LISTED", 3)
    pick, names = random.Random(3).choice, ["ab", "ac", "b", "ada@example.com"]
    principal = await server.services.authenticator.authenticate(f"Bearer {server.owner_token}")

    async def read(**query):
        found = await server.services[summaries.Summaries].read(principal, DriftQuery(**query))
        tabs = [found.summary.tab_edges(tab) for tab in summary.TABS]
        return *found.summary.drift(found.criteria, 3), found.summary.tab_counts(), tabs

    def sighting():
        how = {"source": pick(["api", "pg"]), "ToolRef": pick(["ab", "b", "other"])}
        return edge(pick(names), pick(names), pick(["read", "write", "unknown"]), pick(["otel", "pg_audit"]), **how)

    interruptions = {
        3: lambda: owner.publish(edge("a*", "*c", "read", "policy"), edge("nobody", "*", "write", "policy")),
        6: lambda: owner.publish(edge("b", "ab", "read", "mcp_annotation")),
        9: lambda: owner.ok("POST", "/v1/privacy/erasures", {"subject": "ada@example.com"}),
        12: lambda: owner.ok("POST", "/v1/views/access/rebuild"),
    }
    for turn in range(16):
        await interruptions.get(turn, lambda: owner.publish(*(sighting() for _ in range(12))))()
        assert (kept := await read()) == await read(origin="*"), turn
    assert all(kept[1].values())


async def test_ten_times_the_edges_take_no_more_work(server, owner, monkeypatch):
    """Work is counted as the steps of SQLite's virtual machine, or the rows that PostgreSQL's scans return."""
    monkeypatch.setattr(summary, "MAX_LISTED", 20)
    accesses, work = summaries._accesses, []

    def counted(tx: Transaction, *arguments):
        if tx.is_postgres:
            read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname ~ '^access'"
            before = tx.connection.exec_driver_sql(read).scalar()
            yield from accesses(tx, *arguments)
            work.extend(range(int(tx.connection.exec_driver_sql(read).scalar() - before)))
        else:
            tx._driver.set_progress_handler(lambda: work.append(1), 10)
            yield from accesses(tx, *arguments)
            tx._driver.set_progress_handler(None, 0)

    monkeypatch.setattr(summaries, "_accesses", counted)
    await owner.publish(edge("*", "/src/*", signal="policy"))
    costs = []
    for first, end in (0, 200), (200, 2000):
        await owner.publish(*(edge(f"bot{n % 2}", f"/etc/{n}") for n in range(first, end)))
        await owner.ok("GET", DRIFT)
        await owner.publish(edge("bot0", "/etc/0"), edge("bot0", f"/src/{end}"), edge("bot0", f"/var/{end}"))
        work.clear()
        assert (await owner.ok("GET", DRIFT))["counts"]["observed_not_permitted"] == end + 1 + len(costs)
        costs.append(len(work))
    assert costs[1] <= 1.2 * costs[0], costs


@pytest.mark.one_database
async def test_a_summary_is_not_shared_with_a_caller_from_whom_a_source_is_hidden(server, owner):
    auditor = await server.caller("auditor")
    await owner.publish(edge("bot", "salaries", source="hr"), edge("bot", "orders"))
    cedar = 'forbid (principal, action, resource) when { principal.role == "auditor" && resource.source == "hr" };'
    await owner.ok("POST", "/v1/m/governance/policies", {"name": "hr", "kind": "abac", "spec": {"cedar": cedar}})
    for caller, expected in [(owner, ["orders", "salaries"]), (auditor, ["orders"])] * 2:
        assert [it["resource"] for it in (await caller.ok("GET", DRIFT))["observed_not_permitted"]] == expected
