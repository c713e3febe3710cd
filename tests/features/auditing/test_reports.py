import asyncio
import html
import re
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from zipfile import ZipFile

import msgspec
import pytest
import sqlalchemy as sa
from playwright.async_api import expect

import factbus
from factbus.client.digests import as_json
from factbus.connectors.coding_agents import CLAUDE_CODE
from factbus.connectors.hooks import HookedCall, ToolHook
from factbus.features.auditing.reports import case, selecting
from factbus.ledger.tables import records
from tests.features.executions.test_executions import ALLOW, effect, step
from tests.support.cli import run_cli
from tests.support.console import follow_link, press
from tests.support.facts import an_event, eventually

one_database = pytest.mark.one_database

APPROVALS = "/v1/m/governance/approvals"
INPUT = {"invoice": "INV-88", "amount": 4200}


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", "", page, flags=re.DOTALL)).split())


def section(text, number):
    return re.search(rf" {number}\. [A-Z].*? {number + 1}\. [A-Z]", text)[0]


async def credit_an_invoice(server):
    """An agent's run through the SDK: a model call, a subagent, and a credit note that Dana approves."""
    agent, dana = await server.caller("agent"), await server.caller("approver", user="dana@corp.example")

    def work():
        with (
            factbus.Client(server.url, agent.token, spool=server.services.settings.folder / "spool") as facts,
            facts.execution(actor="agent:reviewer", name="Review INV-88", id="run-1") as run,
        ):
            with run.model("claude-sonnet-4-5", provider="anthropic") as call:
                call.usage(input_tokens=1200, output_tokens=300, cost_micro_usd=1_250_000)
            with run.execution(actor="agent:checker", name="Check", id="run-2") as child, child.tool("erp.read"):
                pass
            with run.tool("erp.credit", input=INPUT, policy="finance-v4", approval=True, reason="Overbilled") as call:
                call.confirm(system="erp", type="credit_note", id="CN-1")

    working = asyncio.create_task(asyncio.to_thread(work))
    [asked] = await eventually(lambda: pending(dana))
    await dana.ok("POST", f"{APPROVALS}/{asked['id']}/decisions", {"decision": "approve", "note": "Checked the PO"})
    await working
    return asked["id"]


async def pending(caller):
    return (await caller.ok("GET", APPROVALS, status="pending"))["items"]


def hooked(session, tool, **tool_input):
    hook = ToolHook("PostToolUse", tool, session, f"call-{tool}", tool_input)
    return [msgspec.to_builtins(each) for each in HookedCall.as_named(CLAUDE_CODE, hook).events(datetime.now(UTC))]


@pytest.fixture
def report(cli, tmp_path):
    async def report(*options, token=None):
        ran = await cli("report", tmp_path / "case", *options, token=token)
        assert ran.code == 0, ran.err
        return (tmp_path / "case" / "report.html").read_text()

    return report


@pytest.fixture
def offline(auditor, tmp_path):
    async def render(export=tmp_path / "case" / "evidence.zip"):
        ran = await asyncio.to_thread(
            run_cli, "verify", export, "--key", auditor.key, "--html", tmp_path / "again.html"
        )
        assert ran.code == 0, ran.err
        return (tmp_path / "again.html").read_text()

    return render


async def test_a_credit_note_becomes_a_case_file_that_the_export_alone_tells_again(server, report, offline):
    await credit_an_invoice(server)
    await server.owner.publish(
        effect("CN-2", run="next"),
        effect("CN-old", run="old", ago=timedelta(hours=2)),
        effect("CN-theirs", run="theirs", actor={"type": "ai_agent", "id": "other"}),
    )
    page = await report("--effect", "erp:CN-1")
    text = words(page)
    assert "agent:reviewer reported making or changing credit note “CN-1” in “erp”" in section(text, 1)
    assert "dana@corp.example † approved it" in section(text, 1)
    assert re.search("asked for 1 person.*approved the use.*as approved.*Overbilled †.*the PO †", section(text, 3))
    assert "“finance-v4” required a person to approve" in section(text, 4)
    assert factbus.digest(INPUT) in section(text, 5)
    assert "$1.25 estimated" in section(text, 6)
    assert "Run 2, “Check”, was started by run 1" in section(text, 7)
    assert re.findall("CN-[a-z0-9]+", section(text, 8)) == ["CN-2"]
    assert "until the export" in section(text, 8)
    assert "show no gap" in section(text, 9)
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))

    again = words(await offline())
    assert not re.search("dana|Overbilled", again)
    anonymous = re.sub(r"person tok_\w+", "dana@corp.example †", again)
    assert [section(anonymous, n) for n in (1, 2, 4, 5, 6, 7, 8, 9)] == [
        section(text, n) for n in (1, 2, 4, 5, 6, 7, 8, 9)
    ]
    assert "CN-old" in await report("--effect", "erp:CN-1", "--around", "3h")


async def test_a_coding_agents_files_are_told_in_its_run_and_around_it(owner, report, console):
    await owner.publish(*hooked("s1", "Write", file_path="/app/a.py"), *hooked("s2", "Bash", command="rm -r x"))
    text = words(await report("--execution", "s1"))
    assert re.search(r"finished using “Write” \[record \d+\]\. It wrote the file “/app/a.py”", section(text, 2))
    assert "claude-code ran the command “rm”" in section(text, 8)
    assert "claude-code finished using “Write”. Wrote the file /app/a.py" in (
        await console.read("/console/executions/run?id=s1")
    ).replace("  ", " ")
    by_actor = section(words(await report("--actor", "claude-code", "--since", "1h")), 2)
    assert ("/app/a.py" in by_actor, "“rm”" in by_actor) == (True, True)

    await owner.publish(an_event(SessionRef="s2", AgentRef="Explore", Actor="kim@corp.example"))
    for actor, title in (("Explore", "what Explore did"), ("kim@corp.example", "what one person did")):
        text = words(await report("--actor", actor))
        assert (title in text, "/app/a.py" in text) == (True, False)
        assert "show 1 use of a tool and 1 access to a file or other resource [" in section(text, 1)


@one_database
async def test_a_viewers_report_has_only_what_a_viewer_may_read_and_says_so(server, report, tmp_path):
    erin = {"type": "human", "id": "erin@corp.example"}
    await server.owner.publish(step("request.accepted", "s1", actor=erin), *hooked("s1", "Read", file_path="/secret"))
    assert re.search("erin@corp.example.*/secret", words(await report("--actor", "erin@corp.example")))
    with ZipFile(tmp_path / "case" / "evidence.zip") as export:
        assert not any(b"erin" in export.read(name) for name in export.namelist())
    text = words(await report("--execution", "s1", token=(await server.caller("viewer")).token))
    assert not re.search("erin|/secret|show no gap", text)
    assert "1 record was withheld" in text


async def test_a_kept_input_is_shown_as_unproven_only_to_those_who_may_read_it(server, report, offline):
    digest, content = factbus.digest(INPUT), b64encode(as_json(INPUT)).decode()
    [sealed] = await server.owner.publish(step("tool.completed", input_digest=digest))
    (await server.owner.post("/v1/inputs", json={"event_id": sealed["id"], "content": content})).raise_for_status()
    text = words(await report("--execution", "run-1", token=(await server.caller("auditor")).token))
    assert re.search(r'\(unproven\).*"invoice": "INV-88"', section(text, 5))
    assert "input.read" in [event["Payload"]["action"] for event in await server.owner.events("admin.recorded")]
    assert "INV-88" not in await offline()
    assert "INV-88" not in await report("--execution", "run-1", token=(await server.caller("viewer")).token)


@one_database
async def test_an_input_that_changed_is_shown_with_the_one_that_was_proposed(owner, report):
    used = INPUT | {"amount": 9900, "password": "hunter2-hunter2"}
    for type, input in (("tool.proposed", INPUT), ("tool.completed", used)):
        [sealed] = await owner.publish(step(type, input_digest=factbus.digest(input)))
        kept = {"event_id": sealed["id"], "content": b64encode(as_json(input)).decode()}
        (await owner.post("/v1/inputs", json=kept)).raise_for_status()
    text = section(words(await report("--execution", "run-1")), 5)
    assert re.search('2 different inputs.*"amount": 4200.*were replaced.*"amount": 9900', text)
    assert (text.count("were replaced"), "hunter2" in text) == (1, False)


@one_database
async def test_an_erased_decision_is_not_told_as_if_nobody_had_made_it(owner, report):
    dana = {"type": "human", "id": "dana"}
    await owner.publish(step("approval.recorded", actor=dana, decision="approve", operation_id="op-1"), effect())
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "dana", "vacuum": False})
    text = words(await report("--effect", "erp:CN-1"))
    for number in (1, 3):
        assert "1 decision by a person in run 1 cannot be read" in section(text, number)
    assert "with no authorisation that can be read" in section(text, 9)


@one_database
async def test_erased_and_damaged_steps_are_gaps_in_both_copies(server, cli, report, offline):
    hers = step("request.accepted", name="canary", actor={"type": "human", "id": "dana"})
    _, lost, _ = await server.owner.publish(
        hers, step("model.called", model={"name": "m"}), effect(authorization=ALLOW)
    )
    assert (await cli("erase", "dana")).code == 0
    await server.services.store.write(lambda tx: tx.execute(sa.delete(records).filter_by(seq=lost["seq"])))
    for text in map(words, (await report("--execution", "run-1"), await offline())):
        assert re.search(f"1 record was erased.*log is damaged at .*{lost['seq']}", section(text, 9))
        assert not re.search("canary|dana|show no gap", text)


@one_database
async def test_a_claimed_approval_and_an_effect_outside_any_run_are_told_for_what_they_are(owner, report):
    vote = step(
        "approval.recorded", None, actor={"type": "human", "id": "eve"}, decision="approve", operation_id="op-1"
    )
    await owner.publish(vote, effect("urn:a:1", run=None, type="tool.completed"), effect("CN-2", run="b"))
    assert "only the producer says that it was given" in words(await report("--effect", "erp:urn:a:1"))
    assert "do not show that it was authorised" in section(words(await report("--effect", "erp:CN-2")), 1)


@one_database
async def test_an_ordinary_export_is_told_without_calling_an_approved_effect_unauthorised(server, auditor, offline):
    await credit_an_invoice(server)
    assert "show no gap" in words(await offline(await auditor.export()))
    part = words(await offline(await auditor.export(execution="run-1")))
    assert ("whose outcome this export does not hold" in part, "with no authorisation" in part) == (True, False)


@one_database
async def test_no_page_is_written_from_an_export_that_is_not_valid(owner, auditor, tmp_path, monkeypatch):
    await owner.publish(effect())
    export, forged, page = await auditor.export(), tmp_path / "forged.zip", tmp_path / "page.html"
    with ZipFile(export) as source, ZipFile(forged, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"CN-1", b"CN-9"))
    assert run_cli("verify", forged, "--key", auditor.key, "--html", page).code == 1
    assert run_cli("verify", export, "--html", page).code == 3
    assert run_cli("verify", export, "--key", auditor.key, "--html", export).code == 2
    monkeypatch.setattr(case, "MAX_RECORDS", 1)
    assert "valid, but too large" in run_cli("verify", export, "--key", auditor.key, "--html", page).err
    assert not page.exists()


async def test_a_producers_text_stays_text(owner, report):
    nasty = '<script>alert(1)</script><img src="x">\u202e\x00'
    await owner.publish(
        step("request.accepted", name=nasty, actor={"type": "ai_agent", "id": "<i>"}),
        effect(nasty, tool={"name": nasty}, authorization={"decision": nasty, "policy_id": nasty}, approval_id=nasty),
    )
    page = await report("--execution", "run-1")
    assert not re.search("<script|<img|<i>|\u202e|\x00", page)
    assert r"<script>alert(1)</script>" in words(page)


@one_database
async def test_mistakes_and_limits_are_named_and_leave_no_files(server, cli, report, tmp_path, monkeypatch):
    await server.owner.publish(*(effect(f"CN-{n}", run=f"run-{n}", ago=timedelta(seconds=n)) for n in range(4)))
    monkeypatch.setattr(selecting, "MAX_RUNS", 2)
    for options, said in [
        ((), "exactly one"),
        (("--effect", "CN-1"), "SYSTEM:ID"),
        (("--effect", "erp:none"), "has that effect"),
        (("--execution", "none"), "no such execution"),
        (("--actor", "nobody"), "about that actor"),
        (("--actor", "reviewer", "--since", "1h", "--until", "2h"), "ends before it begins"),
        (("--actor", "reviewer"), "at most"),
    ]:
        assert said in (await cli("report", tmp_path / "case", *options)).err
    assert not (tmp_path / "case").exists()
    assert (await (await server.caller("agent")).get("/v1/ledger/report?execution=run-1")).status_code == 403
    monkeypatch.setattr(selecting, "MAX_SURROUNDING", 1)
    text = words(await report("--effect", "erp:CN-0"))
    assert (re.findall(r"CN-\d", section(text, 8)), "2 records furthest in time" in text) == (["CN-1"], True)


async def test_an_investigator_reads_a_run_follows_its_approval_and_downloads_the_report(page, server, owner, tmp_path):
    approval = await credit_an_invoice(server)
    await follow_link(page, owner)
    await page.goto("/console/executions/run?id=run-1")
    for told in ("dana@corp.example approved the use of “erp.credit”", "$1.25 estimated", "No gaps", "agent:checker"):
        await expect(page.get_by_text(told).first).to_be_visible()
    async with page.expect_download() as downloading:
        await press(page, "Download a report")
    from_the_run = await (await downloading.value).path()
    await press(page, "Open the approval", "link")
    await expect(page).to_have_url(re.compile(approval))

    await page.goto("/console/ledger")
    await page.get_by_label("Which one").fill("erp:CN-1")
    await page.get_by_label("From (UTC)").fill("2026-08-23T10:42:31")
    async with page.expect_download() as downloading:
        await press(page, "Download a report")
    for download, title in (
        (from_the_run, "the run “Review INV-88”"),
        (await (await downloading.value).path(), "CN-1"),
    ):
        with ZipFile(download) as zipped:
            assert zipped.namelist() == ["report.html", "evidence.zip"]
            await page.goto("about:blank")
            await page.set_content(zipped.read("report.html").decode())
        await expect(page.get_by_role("heading", level=1)).to_contain_text(title)
    await expect(page.get_by_text("from 23 August 2026 at 10:42:31")).to_be_visible()
