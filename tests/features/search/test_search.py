"""Finding things by id or name, as each caller may."""

import pytest
import sqlalchemy as sa

from factbus.features.access_map.tables import access_sightings
from factbus.ledger.index.tables import subject_names, subject_records
from tests.support.approvals import ask
from tests.support.facts import an_event, eventually
from tests.support.subjects import a_step, an_effect, settle, shrink_index

ANA = "ana@example.com"
PATH = "/srv/app/Config.py"


async def found(caller, q, **query):
    return [(hit["kind"], hit["id"]) for hit in (await caller.ok("GET", "/v1/search", q=q, **query))["items"]]


def an_access(resource=PATH, session="sess-1", **fields):
    return an_event("edge.observed", OriginKind="session", OriginRef=session, ResourceRef=resource, **fields)


async def rows_in(server, table):
    return await server.services.store.read(lambda tx: tx.rows(sa.select(table)))


async def test_each_kind_is_found_by_id_or_name(server, owner):
    first, *_ = await owner.publish(
        a_step("request.accepted", id="ev-1", name="Refund order SO-7731, late"), an_effect("CN-2026-0042"), an_access()
    )
    approval = await ask(await server.caller("agent"), action="release.publish")
    expected = {
        ("effect", "erp:CN-2026-0042"): ["CN-2026-0042", " cn-2026-0042 ", "CN-2", "erp:CN-2026-0042", "0042", "#0042"],
        ("run", "run-1"): ["run-1", "refund ORDER", "so-7731"],
        ("session", "sess-1"): ["sess-1"],
        ("agent", "billing"): ["billing", "agent:billing"],
        ("approval", approval["id"]): [approval["id"], "release.publish"],
        ("resource", PATH): [PATH, "config.py", "/srv/"],
        ("event", "ev-1"): ["ev-1", f"#{first['seq']}"],
    }
    for hit, texts in expected.items():
        for text in texts:
            assert await found(owner, text) == [hit], text
    for text in ("cn", "%", "c_-", "\U0010ffff", "a\0'b", "#0", "x" * 4096):
        assert await found(owner, text) == []
    [hit] = (await owner.ok("GET", "/v1/search", q="0042"))["items"]
    assert (hit["title"], hit["execution_id"]) == ("credit_note CN-2026-0042 in erp", "run-1")
    assert await found(await server.tenant("other"), "CN-2026-0042") == []


async def test_pages_show_each_thing_once_and_whole_names_first(owner):
    long = "ord" + "x" * 300
    paths = [f"orders/orders-{n}" for n in range(30)] + [f"{long}1", f"{long}2"]
    await owner.publish(*map(an_access, paths), an_event(SessionRef="ord"), an_access(session="ord"), a_step(id="ord"))
    hits, position = [], {}
    while True:
        page = await owner.ok("GET", "/v1/search", q="ord", limit=1 + len(hits) % 4, **position)
        hits += [(hit["kind"], hit["id"]) for hit in page["items"]]
        if not (position := page["has_more"] and {"cursor": page["cursor"]}):
            break
    assert hits[:2] == [("event", "ord"), ("session", "ord")]
    assert sorted(hits[2:]) == sorted(("resource", path) for path in paths)
    assert await found(owner, f"{long}2") == [("resource", f"{long}2")]
    assert await found(owner, "ord", kind="session") == [("session", "ord")]
    for bad in ({"q": " "}, {}, {"q": "ord", "cursor": "x"}):
        assert (await owner.get("/v1/search", params=bad)).status_code == 400


async def test_a_caller_finds_only_what_it_may_read(server, owner):
    await owner.publish(
        an_access(id="edge"),
        an_access(session="sess-2"),
        an_event(SessionRef="sess-2"),
        a_step(run="run-both"),
        a_step(run="run-both", source="payroll"),
        an_effect("CN-1", run="run-hidden", source="payroll", id="hidden"),
    )
    viewer = await server.caller("viewer")
    assert await found(viewer, "sess") == [("session", "sess-2")]
    assert await found(viewer, PATH) == await found(viewer, "edge") == []
    text = 'forbid (principal, action, resource) when { resource.source == "payroll" && principal.role == "viewer" };'
    await owner.ok("POST", "/v1/m/governance/policies", {"name": "hide", "spec": {"cedar": text}})
    assert await found(viewer, "run") == [("run", "run-both")]
    assert await found(viewer, "CN-1") == await found(viewer, "hidden") == []
    assert await found(await server.caller("agent"), "run") == []
    assert (await (await server.caller("producer")).get("/v1/search", params={"q": "run"})).status_code == 403


async def test_an_erasure_takes_the_names_that_only_its_records_gave(server, owner, monkeypatch):
    shrink_index(monkeypatch)
    hers = {"Labels": {"for": ANA}}
    await owner.publish(an_access(**hers), an_access(f"/home/{ANA}/cv.pdf"), an_effect("CN-1", actor=ANA))
    assert await found(owner, "cv.pdf")
    *_, kept = await owner.publish(*(an_event() for _ in range(20)), an_access(session="sess-2"))
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": ANA})
    assert await found(owner, "config.py") == [("resource", PATH)]
    assert {row.term for row in await rows_in(server, subject_names)} == {PATH.lower(), "config.py", "sess-2"}
    for table in (subject_records, access_sightings):
        assert {row.seq for row in await rows_in(server, table)} == {kept["seq"]}


@pytest.mark.settings(retain="30d")
async def test_retention_empties_the_indexes(server, owner, clock):
    await owner.publish(an_access(), an_effect("CN-1"))
    assert await found(owner, "CN-1")
    clock.advance(days=31)

    def swept():
        clock.advance(minutes=1)
        return owner.events("ledger.redacted")

    await eventually(swept)
    await settle(server)
    assert [await rows_in(server, table) for table in (subject_names, subject_records, access_sightings)] == [[]] * 3


@pytest.mark.one_database
async def test_the_command_prints_a_table_or_json(owner, cli):
    await owner.publish(an_effect("CN-1"), a_step("request.accepted", name="Refund order SO-7731, late"))
    assert "credit_note CN-1 in erp" in (await cli("search", "cn-1")).out
    assert [hit["id"] for hit in (await cli("search", "refund", "order", "--json")).json] == ["run-1"]
