import asyncio
import json
import re
import threading
from zipfile import ZipFile

import jsonschema
import pytest
import rfc8785
import sqlalchemy as sa

from factbus.errors import UnauthenticatedError
from factbus.events.payloads.built_in import LedgerRedacted
from factbus.features.auditing import exports
from factbus.features.auditing.api import ExportQuery
from factbus.ledger.tables import records
from factbus.proofs import writer
from factbus.proofs.notes import VerifierKey
from factbus.proofs.verifier import verify_export
from tests.proofs import second_verifier
from tests.proofs.sample_log import Unpacked
from tests.support.facts import PAYLOADS, TIME, an_event, eventually
from tests.support.manual import manual_page

ALICE = {"type": "human", "id": "alice@example.com"}


def long_form(id, **envelope):
    return {
        "schema_version": "1.0.0",
        "event_id": id,
        "event_type": "cost.sampled",
        "event_time": TIME,
        "source": {"service": "runtime"},
        "payload": PAYLOADS["cost.sampled"],
    } | envelope


def ids_in(path):
    return [record["event_id"] for record in Unpacked(path).records]


async def remove_payloads(server, first, last, reason):
    def remove(change):
        change.tx.execute(sa.update(records).where(records.c.seq.between(first, last)).values(salt=None, payload=None))
        if reason:
            change.record(
                "ledger.redacted",
                LedgerRedacted(reason=reason, ranges=[(first, last)]),
                source="factbus.privacy",
            )

    await server.services.ledger.change(await server.services.ledger.tenant("default"), remove)


async def begin_export(server, token):
    principal = await server.services.authenticator.authenticate(f"Bearer {token}")
    return await server.services[exports.Exports].begin(principal, ExportQuery())


async def test_the_whole_log_verifies_and_its_export_is_on_the_record(auditor, owner, cli, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH_SIZE", 7)
    monkeypatch.setattr(writer, "_EVENTS_FILE_BYTES", 10_000)
    *_, last = await auditor.publish(50)
    out = auditor.folder / "all.zip"
    assert (await cli("export", out, "--json")).json["records"] == last["seq"]
    verified = await cli("verify", out, "--key", auditor.key, "--json")
    assert (verified.code, verified.json["contents"]["complete"]) == (0, True)
    with ZipFile(out) as zipped:
        assert sum(name.startswith("events/") for name in zipped.namelist()) > 1
    recorded = (await owner.events("admin.recorded"))[-1]["Payload"]
    assert (recorded["action"], recorded["details"]) == ("ledger.exported", {"size": last["seq"]})


async def test_records_500_to_600_verify_and_the_range_is_stated(auditor, cli):
    await auditor.publish(200)
    kept = await auditor.keep_checkpoint()
    await auditor.publish(500)
    out = auditor.folder / "part.zip"
    await cli("export", out, "--from-seq", 500, "--to-seq", 600, "--after-checkpoint", kept)
    verified = await cli("verify", out, "--key", auditor.key, "--after-checkpoint", kept)
    assert verified.code == 0
    assert "101 records, 500 to 600" in verified.out
    assert "Completeness is proven" in verified.out


async def test_a_period_is_of_the_events_own_times(auditor, owner):
    await owner.publish(*(an_event(id=f"e{n}", OccurredAt=f"2026-08-{1 + n % 30:02}T00:00:00Z") for n in range(300)))
    contents = await auditor.verified(since="2026-08-03", until="2026-08-05")
    assert not contents.complete
    assert ids_in(auditor.folder / "export.zip") == [f"e{n}" for n in range(300) if n % 30 in (2, 3)]


@pytest.mark.one_database
async def test_an_execution_comes_with_the_runs_that_it_started(auditor, owner):
    await owner.publish(
        long_form("root", execution_id="a"),
        long_form("other", execution_id="b"),
        long_form("child", execution_id="a1", parent_execution_id="a"),
        long_form("grandchild", execution_id="a2", parent_execution_id="a1"),
    )
    assert (await auditor.verified(execution="a")).records == 3
    assert ids_in(auditor.folder / "export.zip") == ["root", "child", "grandchild"]


@pytest.mark.one_database
async def test_a_person_is_exported_under_their_pseudonym_and_named_only_by_an_admin(server, auditor, owner):
    await owner.publish(long_form("hers", actor=ALICE), long_form("its", actor={"type": "ai_agent", "id": "agent:a"}))
    pseudonym = (await auditor.verified(actor=ALICE["id"])).selection.actor
    assert ids_in(auditor.folder / "export.zip") == ["hers"]
    assert pseudonym.startswith("tok_")
    assert "alice" not in json.dumps(await owner.events("admin.recorded"))

    outsider = await server.caller("auditor")
    assert (await outsider.get("/v1/ledger/export", params={"actor": ALICE["id"]})).status_code == 404
    assert (await auditor.verified(outsider, actor=pseudonym)).records == 1
    assert (await auditor.verified(outsider, actor="agent:a")).records == 1


@pytest.mark.one_database
async def test_an_export_of_nothing_is_refused_and_leaves_the_old_file(auditor, cli):
    (out := auditor.folder / "out.zip").write_text("an earlier export")
    refused = await cli("export", out, "--execution", "no-such-run")
    assert (refused.code, "matches" in refused.err, out.read_text()) == (1, True, "an earlier export")


@pytest.mark.one_database
async def test_what_the_exporter_may_not_read_is_withheld(server, auditor, owner):
    await owner.publish(an_event("edge.observed"), an_event())
    assert (await auditor.verified(await server.caller("viewer"))).withheld == 1
    export = Unpacked(auditor.folder / "export.zip")
    assert export.manifest["omitted"]["withheld"]["kinds"] == [{"type": "edge.observed", "source": "api"}]
    assert b"billing.invoices" not in export.events.read_bytes()


async def test_awkward_values_survive_a_restart_and_match_the_exported_schemas(server, auditor):
    unknown = {"floats": [0.87654321, 1.0, -0.0, 1e-6], "\U00010000": 1, "\uff21": "\0\u2028"}
    await server.owner.publish(long_form("odd", event_time="2026-08-23T10:42:31.123456789Z", actor=ALICE, more=unknown))
    await server.restart()
    await auditor.verified()
    export = Unpacked(auditor.folder / "export.zip")
    assert export.records[-1]["extensions"] == {"more": unknown}
    assert export.events.read_bytes() == b"".join(rfc8785.dumps(record) + b"\n" for record in export.records)
    assert export.manifest["protected"][0]["fields"] == ["actor.id"]
    for record in export.records:
        for value, name in ((record, "record"), (record["payload"], record["event_type"])):
            jsonschema.validate(value, json.loads((export.path / f"schemas/{name}.json").read_text()))


async def test_removed_payloads_are_proven_so_even_from_outside_the_range(server, auditor):
    await auditor.publish(20)
    await remove_payloads(server, 1, 6, "expired")
    await remove_payloads(server, 9, 9, "erased")
    contents = await auditor.verified(from_seq=5, to_seq=12)
    assert (contents.records, contents.expired, contents.erased) == (8, 2, 1)


@pytest.mark.one_database
async def test_an_erased_payload_is_only_withheld_to_one_who_may_not_read_of_erasures(server, auditor, owner, cli):
    await owner.publish(long_form("hers", actor=ALICE))
    kept = await auditor.keep_checkpoint()
    assert (await cli("erase", ALICE["id"])).code == 0
    [erasure] = await owner.events("ledger.redacted")
    its_kind = f'resource.type == "ledger.redacted" && resource.source == "{erasure["Source"]}"'
    cedar = f'forbid(principal, action, resource) when {{ principal.role == "auditor" && {its_kind} }};'
    policy = {"name": "quiet", "kind": "abac", "enabled": True, "spec": {"cedar": cedar}}
    await owner.ok("POST", "/v1/m/governance/policies", policy)

    verified = await cli("verify", await auditor.export(), "--key", auditor.key, "--after-checkpoint", kept, "--json")
    assert (verified.code, verified.json["contents"]["erased"]) == (0, 1)
    contents = await auditor.verified(await server.caller("auditor"))
    assert (contents.erased, contents.withheld) == (0, 2)


@pytest.mark.one_database
async def test_a_payload_blanked_in_the_database_fails_the_export(server, auditor):
    await auditor.publish(20)
    await remove_payloads(server, 9, 9, None)
    refusal = (await server.owner.get("/v1/ledger/export")).json()["error"]
    assert (refusal["code"], refusal["message"]) == ("ledger_damaged", "The log is damaged at record 9.")


@pytest.mark.one_database
async def test_an_erasure_in_the_middle_of_an_export_is_accounted_for(server, auditor, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH_SIZE", 5)
    *_, last = await auditor.publish(20)
    stream = await begin_export(server, server.owner_token)
    await remove_payloads(server, 15, 16, "erased")
    (out := auditor.folder / "out.zip").write_bytes(b"".join([chunk async for chunk in stream]))
    report = verify_export(out, [VerifierKey.parse(auditor.key)])
    assert (report.verdict, report.contents.erased, report.contents.last_seq) == ("valid", 2, last["seq"])


@pytest.mark.one_database
async def test_revoking_a_token_stops_its_export(server, owner):
    viewer = await server.caller("viewer")
    stream = await begin_export(server, viewer.token)
    await owner.ok("DELETE", f"/v1/tokens/{viewer.token_id}")
    with pytest.raises(UnauthenticatedError):
        await anext(stream)


@pytest.mark.one_database
async def test_exports_take_turns_and_a_token_that_stalls_its_own_holds_up_no_other(
    server, auditor, owner, monkeypatch
):
    together = await asyncio.gather(*(owner.get("/v1/ledger/export") for _ in range(3 * exports.MAX_AT_ONCE)))
    assert {answer.status_code for answer in together} == {200}

    monkeypatch.setattr(exports, "_TURN_SECONDS", 0)
    stalled = [await begin_export(server, server.owner_token) for _ in range(exports.MAX_AT_ONCE)]
    refused = await owner.get("/v1/ledger/export")
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "too_many_exports")
    assert (await auditor.verified(await server.caller("auditor"))).complete
    for stream in stalled:
        await stream.aclose()
    assert (await auditor.verified(from_seq=0)).first_seq == 1


@pytest.mark.one_database
async def test_the_manuals_first_commands_work_as_written(auditor, cli, tmp_path, monkeypatch):
    manual = manual_page("auditing").partition("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    for command, saved_as in re.findall(r"^factbus ([^>&#\n]+)(?:> (\S+))?", manual, re.MULTILINE):
        await auditor.publish(1)
        ran = await cli(*command.split())
        assert ran.code == 0, ran
        if saved_as:
            (tmp_path / saved_as).write_text(ran.out)
    assert "still begins with the 3 records" in ran.out


@pytest.mark.one_database
async def test_abandoned_exports_hold_no_snapshot_and_no_thread(server, auditor, owner, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH_SIZE", 20)
    await auditor.publish(300)
    stalled = await begin_export(server, server.owner_token)
    await anext(stalled)
    for _ in range(100):
        async with owner.stream("GET", "/v1/ledger/export") as answer:
            await anext(answer.raise_for_status().aiter_raw())
        await auditor.publish(1)

    async def wal_is_emptied():
        return await server.services.store.maintain("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]

    await eventually(wal_is_emptied)
    await stalled.aclose()
    await eventually(lambda: not any(thread.name.startswith("factbus-export") for thread in threading.enumerate()))


@pytest.mark.one_database
async def test_an_export_made_today_is_still_as_the_format_page_says(auditor):
    await auditor.publish(40)
    assert second_verifier.verify(await auditor.export(from_seq=7, to_seq=29), auditor.key) == 23
