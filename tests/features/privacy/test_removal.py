"""Erasure and retention: the value goes, and every proof and total stays."""

import asyncio
import json
import zipfile

import pytest
import sqlalchemy as sa

from factbus.ledger.tables import heads
from tests.support.facts import TIME, an_event, eventually
from tests.support.work import Worker

ANA = "ana.canary@example.test"
ANSWERS = [
    "/v1/events?limit=1000",
    "/v1/ledger/records?limit=1000",
    "/v1/m/finops/spend?group_by=actor",
    "/v1/m/adoption/metrics",
    "/v1/m/accessgraph/edges",
    "/v1/m/security/findings",
    "/v1/executions/run-1",
    "/v1/tokens",
]


def decision(person, **changes):
    envelope = {
        "schema_version": "1.0.0",
        "event_type": "approval.recorded",
        "event_time": TIME,
        "execution_id": "run-1",
    }
    return envelope | {"actor": {"type": "human", "id": person}, "payload": {"decision": "approve"}} | changes


def events_about(person):
    return [
        an_event(Actor=person, Labels={"owner": person}),
        an_event("metric.sampled", SubjectKind="developer", SubjectRef=person),
        an_event("edge.observed", OriginKind="identity", OriginRef=person),
        an_event("finding.reported", Title=f"Asked by {person.upper()}."),
        decision(person),
        decision("bob", payload={"decision": "approve"}, on_behalf_of=person),
    ]


@pytest.fixture
def places_holding(request, server, database, cli, tmp_path):
    """The answers, files of a new export and files of the database in which some text can still be read."""

    async def search(text):
        places = {path: (await server.owner.get(path)).content for path in ANSWERS}
        export = tmp_path / "search.zip"
        export.unlink(missing_ok=True)
        assert (await cli("export", export)).code == 0
        with zipfile.ZipFile(export) as files:
            places |= {name: files.read(name) for name in files.namelist()}
        folder = server.data
        if database:
            postgres = request.getfixturevalue("postgres")
            postgres.execute("CHECKPOINT")
            [(oid,)] = postgres.execute(f"SELECT oid FROM pg_database WHERE datname = '{database.rpartition('/')[2]}'")
            folder = postgres.folder / "data/base" / str(oid)
        # In another process: closing a file here would drop the locks that SQLite holds on it.
        grep = await asyncio.create_subprocess_exec("grep", "-rliF", text, folder, stdout=asyncio.subprocess.PIPE)
        files = (await grep.communicate())[0].decode().split()
        return [place for place, content in places.items() if text.encode() in content.lower()] + files

    return search


@pytest.fixture
def verdict(owner, cli, tmp_path):
    """Exports the log, and verifies it against an earlier checkpoint."""

    async def verify(checkpoint):
        kept, export = tmp_path / "kept.note", tmp_path / "verify.zip"
        kept.write_text(checkpoint)
        key = (await owner.ok("GET", "/v1/ledger/key"))["verifier_key"]
        assert (await cli("export", export, "--after-checkpoint", kept)).code == 0
        return await cli("verify", export, "--key", key, "--after-checkpoint", kept)

    return verify


async def totals(owner):
    return (await owner.ok("GET", "/v1/m/finops/spend"))["totals"]


async def test_an_erased_person_is_nowhere_while_proofs_and_totals_stand(server, owner, cli, places_holding, verdict):
    ana = await server.caller("approver", user=ANA, name=f"laptop of {ANA}")
    hers = events_about(ANA)
    sealed = await owner.publish(*hers, *events_about("diana@example.test"), *[an_event() for _ in range(60)])
    await owner.publish({"schema_version": "2.0.0", "event_id": "later", "by": ANA})
    checkpoint, spent = (await owner.get("/v1/ledger/checkpoint")).text, await totals(owner)

    planned = (await cli("erase", ANA, "--dry-run", "--json")).json
    assert (planned["records"], planned["quarantined"], planned["tokens_revoked"]) == (6, 1, 1)
    assert len(await places_holding(ANA)) > 6

    assert (await cli("erase", ANA, "--json")).json == planned | {"dry_run": False, "vacuumed": True}
    assert await places_holding(ANA) == []
    assert await totals(owner) == spent
    assert len(await owner.events("cost.sampled")) == 61
    [logged] = await owner.events("ledger.redacted")
    assert logged["Payload"] == {"reason": "erased", "ranges": [[sealed[0]["seq"], sealed[5]["seq"]]]}
    verified = await verdict(checkpoint)
    assert (verified.code, "6 erased" in verified.out) == (0, True), verified.out
    assert (await ana.get("/v1/events")).status_code == 401
    assert (await owner.ok("GET", "/v1/quarantine"))["items"] == []

    assert {result["status"] for result in await owner.publish(*hers)} == {"duplicate"}
    assert (await cli("erase", ANA, "--json")).json["records"] == 0
    assert await places_holding(ANA) == []


@pytest.mark.one_database
async def test_only_an_admin_resolves_a_pseudonym_on_the_record_and_nobody_after_an_erasure(server, owner, cli):
    await owner.publish(decision(f"user:{ANA}"))
    [event] = await owner.events("approval.recorded")
    pseudonym = event["Context"]["actor"]["id"]
    editor, stranger = await server.caller("editor"), await server.tenant("other")
    assert (await editor.get(f"/v1/privacy/pseudonyms/{pseudonym}")).status_code == 403
    assert (await editor.post("/v1/privacy/erasures", json={"subject": ANA})).status_code == 403
    assert (await stranger.get(f"/v1/privacy/pseudonyms/{pseudonym}")).status_code == 404
    assert (await stranger.ok("POST", "/v1/privacy/erasures", {"subject": ANA}))["records"] == 0

    assert (await cli("whois", pseudonym)).out == f"user:{ANA}\n"
    assert (await cli("erase", ANA)).out.startswith("Erased 1 payload: 1 approval.recorded.")
    assert (await cli("whois", pseudonym)).code == 1
    actions = [event["Payload"]["action"] for event in await owner.events("admin.recorded")]
    assert actions[-2:] == ["pseudonym.resolved", "person.erased"]


@pytest.mark.one_database
async def test_an_erasure_says_what_it_cannot_reach_and_locks_nobody_out(server, owner, cli):
    await owner.publish(an_event(id="ticket/ana/1"))
    limited = await server.caller("viewer", name="ana")
    cedar = 'forbid (principal, action, resource) when { principal.name == "ana" };'
    await owner.ok("POST", "/v1/m/governance/policies", {"name": "p", "kind": "abac", "spec": {"cedar": cedar}})
    erased = await cli("erase", "ana")
    assert ("stays in 1 header" in erased.out, "stays in 1 of the policies" in erased.out) == (True, True)
    assert (await limited.get("/v1/schemas")).status_code == 403
    assert (await cli("erase", "owner", "--json")).json["error"]["code"] == "erasing_oneself"


@pytest.mark.one_database("postgres")
async def test_another_server_stops_serving_an_erased_payload_from_memory(server, start_server):
    second = await start_server()
    await second.owner.publish(an_event(Actor=ANA))
    assert await second.owner.events("cost.sampled")
    await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": ANA})
    assert await second.owner.events("cost.sampled") == []


@pytest.mark.settings(retain="30d")
async def test_payloads_expire_by_arrival_and_the_log_goes_on(owner, clock, places_holding, verdict):
    old = await owner.publish(*events_about(ANA))
    await owner.publish({"schema_version": "2.0.0", "event_id": "later"})
    clock.advance(days=20)
    [young] = await owner.publish(an_event(OccurredAt="2020-01-01T00:00:00Z"))
    checkpoint, spent = (await owner.get("/v1/ledger/checkpoint")).text, await totals(owner)

    async def swept():
        clock.advance(hours=1)
        return await owner.events("ledger.redacted")

    async def gone():
        return not await places_holding(ANA)

    clock.advance(days=10)
    [logged] = await eventually(swept)
    assert logged["Payload"] == {"reason": "expired", "ranges": [[old[0]["seq"], old[-1]["seq"]]]}
    await eventually(gone)
    assert [event["Seq"] for event in await owner.events("cost.sampled")] == [young["seq"]]
    assert (await totals(owner), (await owner.ok("GET", "/v1/quarantine"))["items"]) == (spent, [])
    verified = await verdict(checkpoint)
    assert (verified.code, "6 expired" in verified.out) == (0, True), verified.out
    records = (await owner.get("/v1/ledger/records")).text.splitlines()
    assert (await owner.publish(an_event()))[0]["seq"] > json.loads(records[-1])["sequence"]


@pytest.mark.one_database
@pytest.mark.settings(retain="30d")
async def test_a_halted_log_does_not_keep_other_tenants_payloads_from_expiring(server, owner, clock):
    other = await server.tenant("other")
    for caller in (owner, other):
        await caller.publish(an_event())
    halt = (
        sa.update(heads)
        .filter_by(tenant_id=(await server.services.ledger.tenant("default")).id)
        .values(halted="Halted.")
    )
    await server.services.store.write(lambda tx: tx.execute(halt))
    clock.advance(days=30)

    async def swept():
        clock.advance(hours=1)
        return await other.events("ledger.redacted")

    await eventually(swept)
    assert (len(await owner.events("cost.sampled")), await other.events("cost.sampled")) == (1, [])


@pytest.mark.one_database
async def test_what_the_erasure_itself_sets_off_is_erased_too(server, owner, places_holding):
    her_agent = Worker(await server.caller("agent", agent=f"assistant of {ANA}", user=ANA), sid=f"laptop:{ANA}")
    await her_agent.lease(await Worker(owner).ready())
    erased = await owner.ok("POST", "/v1/privacy/erasures", {"subject": ANA})
    assert erased["types"]["work.lease.ended"] == 1
    assert await places_holding(ANA) == []


@pytest.mark.one_database
async def test_by_default_everything_is_kept(server, clock):
    await server.owner.publish(an_event())
    clock.advance(days=36_500)
    await server.restart()
    assert len(await server.owner.events("cost.sampled")) == 1


async def test_an_erasure_reaches_approvals_work_and_merged_model_calls(server, owner, places_holding):
    ana, agent = await server.caller("admin", user=ANA), await server.caller("agent", agent="refunds")
    asked = {"action": "shop.refund", "subject_kind": "customer", "subject_ref": ANA, "reason": f"{ANA} asked"}
    approval = await agent.ok("POST", "/v1/m/governance/approvals", asked)
    await ana.ok("POST", f"/v1/m/governance/approvals/{approval['id']}/decisions", {"decision": "approve", "note": ANA})
    item = await ana.post("/v1/m/sessions/work-items", json={"title": f"Call {ANA}"}, headers={"Idempotency-Key": "k"})
    assert item.status_code == 201
    await owner.publish(an_event(Actor=ANA, CallRef="msg_1"))
    assert await places_holding(ANA)

    await owner.ok("POST", "/v1/privacy/erasures", {"subject": ANA})
    assert await places_holding(ANA) == []
    assert (await owner.ok("GET", f"/v1/m/sessions/work-items/{item.json()['id']}"))["title"] == "Call [erased]"
