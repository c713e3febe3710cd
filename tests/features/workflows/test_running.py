"""A run does each step once and in order, as whoever started it, whatever happens to the server."""

import json
from collections import Counter
from datetime import UTC, datetime

import pytest

from factbus.features.work.api.items import ArchiveItem
from factbus.features.workflows import steps
from tests.support.approvals import APPROVALS, check_against_catalog, decide
from tests.support.facts import eventually
from tests.support.peers import Agent
from tests.support.servers import Caller, ServerProcess
from tests.support.workflows import WORKFLOWS, ended, labels, save, start, step, waiting_at

SESSIONS = "/v1/m/sessions"
ITEM = "${item.work_item_id}"


async def test_each_local_kind_does_its_part_and_no_words_reach_the_log(server, owner, clock, shared):
    starter, dana = await server.caller("admin", user="owner"), await server.caller("approver", user="dana")
    first, second = [await server.caller("agent", agent=name) for name in ("first", "second")]
    run = await start(
        starter,
        step("done", after=["pass"]),
        step("item", "work-create", title="CANARY ${input.ticket} $${not.this}"),
        step("assign", "work-assign", ["item"], work_item_id=ITEM, owner="agent:first"),
        step("ready", "work-transition", ["assign"], work_item_id=ITEM, command="item.ready"),
        step("gate", "approval-gate", ["ready"], reason="CANARY"),
        step("pause", "wait", ["gate"], seconds=600),
        step("tell", "work-message", ["pause"], recipient="agent:first", content="CANARY", work_item_id=ITEM),
        step("heard", "work-wait-ack", ["tell"], message_id="${tell.message_id}"),
        step("pass", "work-handoff", ["heard"], work_item_id=ITEM, target="agent:second", note="CANARY"),
        ticket="T-1",
    )
    await decide(dana, {"id": (await waiting_at(owner, run, "gate"))["approval_id"]})
    await waiting_at(owner, run, "pause")
    await server.restart()
    owner, first, second = server.owner, server.using(first.token), server.using(second.token)
    clock.advance(seconds=601)
    await first.ok("POST", f"{SESSIONS}/messages/{(await waiting_at(owner, run, 'heard'))['message_id']}/ack")
    offer = await waiting_at(owner, run, "pass")
    assert await labels(owner) == []
    await second.ok("POST", f"{SESSIONS}/handoffs/{offer['handoff_id']}/accept")

    status, steps = await ended(owner, run)
    assert (status, set(steps.values()), await labels(owner)) == ("succeeded", {"succeeded"}, ["done"])
    item = await owner.ok("GET", f"{SESSIONS}/work-items/{offer['work_item_id']}")
    assert (item["title"], item["owner"]["ref"]) == ("CANARY T-1 ${not.this}", "second")
    events = await owner.events()
    assert {"workflow.signal", "work.handoff.carrier.available"} <= check_against_catalog(events, shared)
    assert "CANARY" not in json.dumps(events)
    [signal] = await owner.events("workflow.signal")
    assert (signal["Source"], signal["Payload"]["RunRef"]) == ("factbus.workflows", run["id"])


async def test_a_failure_is_undone_and_skips_its_dependents_but_no_other_branch(owner):
    run = await start(
        owner,
        step("item", "work-create", title="Fix it"),
        step("bad", "work-transition", ["item"], work_item_id=ITEM, command="item.complete"),
        step("child", after=["bad"]),
        step("grandchild", after=["child", "other"]),
        step("other", after=["item"]),
    )
    assert await ended(owner, run) == (
        "failed",
        {
            "item": "succeeded",
            "bad": "illegal_transition",
            "other": "succeeded",
            "child": "skipped",
            "grandchild": "skipped",
        },
    )
    assert await labels(owner) == ["other"]


@pytest.mark.one_database
async def test_a_step_that_is_refused_halfway_leaves_nothing(owner, monkeypatch):
    monkeypatch.setattr(steps, "ReadyItem", ArchiveItem)
    run = await start(owner, step("item", "work-create", title="Half", ready=True))
    assert (await ended(owner, run))[1] == {"item": "illegal_transition"}
    assert (await owner.ok("GET", f"{SESSIONS}/work-items"))["items"] == await owner.events("work.item.created") == []


@pytest.mark.one_database
async def test_waits_that_end_badly_fail_their_steps(server, owner, clock):
    dana, _ = await server.caller("approver", user="dana"), await server.caller("agent", agent="bot")
    run = await start(
        owner,
        step("refused", "approval-gate"),
        step("lapsed", "approval-gate", expires_in_seconds=60),
        step("tell", "work-message", recipient="bot", content="Hi", ack_within_seconds=60),
        step("unheard", "work-wait-ack", ["tell"], message_id="${tell.message_id}"),
        step("item", "work-create", title="Fix it"),
        step("untaken", "work-handoff", ["item"], work_item_id=ITEM, target="bot", expires_in_seconds=60),
    )
    gate = {"id": (await waiting_at(owner, run, "refused"))["approval_id"]}
    assert (await decide(owner, gate)).status_code == 403
    await decide(dana, gate, "reject")
    await waiting_at(owner, run, "untaken")
    clock.advance(seconds=61)
    _, steps = await ended(owner, run)
    assert [steps[ref] for ref in ("refused", "lapsed", "unheard", "untaken")] == [
        "approval_rejected", "approval_expired", "not_acknowledged", "handoff_expired",
    ]  # fmt: skip


@pytest.mark.one_database
async def test_an_ack_from_whoever_it_escalated_to_ends_the_wait(server, owner, clock):
    backup = await server.caller("agent", agent="backup")
    message = {"recipient": "agent:away", "content": "Hi", "ack_within_seconds": 60, "escalate_to": ["agent:backup"]}
    run = await start(
        owner,
        step("tell", "work-message", **message),
        step("heard", "work-wait-ack", ["tell"], message_id="${tell.message_id}"),
    )
    await waiting_at(owner, run, "heard")
    clock.advance(seconds=61)
    [passed_on] = (await backup.ok("GET", f"{SESSIONS}/inbox", wait=20))["items"]
    await backup.ok("POST", f"{SESSIONS}/messages/{passed_on['id']}/ack")
    assert (await ended(owner, run))[0] == "succeeded"


@pytest.mark.one_database
async def test_steps_act_as_the_starter_as_their_token_stands_then(server, owner, clock):
    editor = await server.caller("editor", user="eve")
    item = (await owner.ok("POST", f"{SESSIONS}/work-items", {"title": "The owner's"}))["id"]
    workflow = await save(
        owner,
        step("drop", "work-transition", work_item_id=item, command="item.cancel", reason="No"),
        step("pause", "wait", seconds=60),
        step("late", after=["pause"]),
    )
    run = await editor.ok("POST", f"{WORKFLOWS}/{workflow['id']}/runs")
    await waiting_at(owner, run, "pause")
    await owner.ok("DELETE", f"/v1/tokens/{editor.token_id}")
    clock.advance(seconds=61)
    assert (await ended(owner, run))[1] == {"drop": "not_owner", "pause": "unauthenticated", "late": "skipped"}


@pytest.mark.one_database
async def test_a_run_keeps_its_snapshot_when_the_workflow_is_changed_and_deleted(owner, clock):
    run = await start(owner, step("pause", "wait", seconds=60), step("old", after=["pause"]))
    await waiting_at(owner, run, "pause")
    await owner.ok("PUT", f"{WORKFLOWS}/{run['workflow_id']}", {"name": "flow", "steps": [step("new")]})
    await owner.ok("DELETE", f"{WORKFLOWS}/{run['workflow_id']}")
    clock.advance(seconds=61)
    assert ((await ended(owner, run))[0], await labels(owner)) == ("succeeded", ["old"])


async def test_canceling_withdraws_the_gate_and_runs_nothing_more(owner, clock):
    run = await start(
        owner, step("pause", "wait", seconds=60), step("gate", "approval-gate"), step("x", after=["pause"])
    )
    gate = await waiting_at(owner, run, "gate")
    await owner.ok("POST", f"{WORKFLOWS}/runs/{run['id']}/cancel")
    clock.advance(seconds=61)
    assert await ended(owner, run) == ("canceled", dict.fromkeys(["pause", "gate", "x"], "canceled"))
    assert (await owner.ok("GET", f"{APPROVALS}/{gate['approval_id']}"))["status"] == "canceled"
    assert (await owner.post(f"{WORKFLOWS}/runs/{run['id']}/cancel")).status_code == 409
    assert await labels(owner) == []


async def test_erasure_reaches_definitions_and_runs_under_way(owner, clock):
    create = step("item", "work-create", ["pause"], title="Call mallory and ${input.who}")
    run = await start(owner, step("pause", "wait", seconds=60), create, who="mallory")
    await waiting_at(owner, run, "pause")
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "mallory"})
    clock.advance(seconds=61)
    await ended(owner, run)
    assert "mallory" not in json.dumps(await owner.ok("GET", WORKFLOWS))
    assert (await owner.ok("GET", f"{SESSIONS}/work-items"))["items"][0]["title"] == "Call [erased] and [erased]"


@pytest.mark.one_database
async def test_a_peer_gets_the_work_once_from_a_run_and_never_from_a_dry_run(owner):
    async with Agent().serving() as peer:
        await owner.ok("POST", f"{SESSIONS}/binding-specs", {"name": "peer", "protocol": "a2a", "url": peer.url})
        workflow = await save(
            owner,
            step("item", "work-create", title="Translate it", ready=True),
            step("remote", "remote-start", ["item"], work_item_id=ITEM, spec="peer"),
            step("accept", "work-transition", ["remote"], work_item_id=ITEM, command="item.complete"),
        )
        assert (await owner.ok("POST", f"{WORKFLOWS}/{workflow['id']}/dry-run"))["ok"]
        run = await owner.ok("POST", f"{WORKFLOWS}/{workflow['id']}/runs")
        assert (await ended(owner, run))[0] == "succeeded"
        assert len(peer.jobs) == len(await owner.events("work.binding.reserved")) == 1


def chain(length):
    kinds = [("eventing-emit", {"label": "tick"}), ("work-create", {"title": "Once"})]
    return [step(f"s{at}", kinds[at % 2][0], [f"s{at - 1}"] if at else [], **kinds[at % 2][1]) for at in range(length)]


async def assert_each_effect_happened_once(owner, runs, length):
    assert {(await ended(owner, run))[0] for run in runs} == {"succeeded"}
    signals = Counter(
        (it["Payload"]["RunRef"], it["Payload"]["StepRef"]) for it in await owner.events("workflow.signal")
    )
    items = (await owner.ok("GET", f"{SESSIONS}/work-items", limit=1000))["items"]
    half = len(runs) * length // 2
    assert (len(signals), signals.total(), len(items), len(await owner.events("work.item.created"))) == (half,) * 4


@pytest.mark.one_database("postgres")
async def test_two_servers_do_each_step_once_between_them(server, start_server):
    other = (await start_server()).using(server.owner_token)
    runs = [await start(caller, *chain(10)) for caller in (server.owner, other, server.owner, other)]
    await assert_each_effect_happened_once(other, runs, 10)


async def test_after_kill_9_a_run_goes_on_and_repeats_nothing(database, tmp_path):
    with ServerProcess(tmp_path / "data", *(["--database", database] if database else [])) as process:
        async with Caller(process.url, process.owner_token) as owner:
            workflow = await save(owner, *chain(50))
            runs = [await owner.ok("POST", f"{WORKFLOWS}/{workflow['id']}/runs") for _ in range(3)]
            await eventually(lambda: labels(owner))
            process.kill()
            killed_at = datetime.now(UTC).isoformat()
            process.start()
            await assert_each_effect_happened_once(owner, runs, 50)
            assert (await owner.events("workflow.signal"))[-1]["Time"] > killed_at, "the kill came too late to tell"
