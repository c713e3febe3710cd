"""Spend is narrowed to a scope, and its groups come a page at a time."""

import pytest

from tests.support.facts import an_event

SPEND = "/v1/m/finops/spend"


async def test_pages_add_up_to_the_whole_answer_though_spend_arrives_between_them(owner):
    await owner.publish(*(an_event(AgentRef=f"bot-{n}", CostMicroUSD=n + 1) for n in range(105)))
    whole = await owner.ok("GET", SPEND, group_by="agent")
    assert (len(whole["groups"]), whole["has_more"], whole["cursor"]) == (105, False, None)

    pages = [await owner.ok("GET", SPEND, group_by="agent", limit=35)]
    while pages[-1]["has_more"]:
        await owner.publish(an_event(AgentRef=f"bot-{len(pages)}", CostMicroUSD=10**6))
        pages.append(await owner.ok("GET", SPEND, group_by="agent", limit=35, cursor=pages[-1]["cursor"]))
    assert [group for page in pages for group in page["groups"]] == whole["groups"]
    assert [page["totals"] for page in pages] == [whole["totals"]] * 3


async def test_a_scope_keeps_only_the_spend_that_has_all_its_values(owner):
    await owner.publish(
        an_event(CostMicroUSD=1, AgentRef="a=b, c", SessionRef="s1", Labels={"team": "search"}),
        an_event(CostMicroUSD=2, AgentRef="a=b, c", SessionRef="s2"),
        an_event(CostMicroUSD=4, Labels={"team": "search", "env": "prod"}),
    )
    for scope, cost, labels in [
        (["agent=a=b, c"], 3, ["team"]),
        (["agent="], 4, ["env", "team"]),
        (["session=s2"], 2, []),
        (["label:team=search", "agent=a=b, c"], 1, ["team"]),
    ]:
        report = await owner.ok("GET", SPEND, scope=scope)
        assert (report["totals"]["cost_micro_usd"], report["labels"]) == (cost, labels), scope


@pytest.mark.one_database
@pytest.mark.parametrize(("field", "texts"), [("cursor", ["x", "1-999999"]), ("scope", ["agent", "colour=red"])])
async def test_a_bad_cursor_or_scope_is_refused_by_name(owner, field, texts):
    for text in texts:
        answer = await owner.get(SPEND, params={field: text})
        assert answer.is_client_error
        assert f'"field":"{field}"' in answer.text


@pytest.mark.one_database
async def test_sessions_come_a_page_at_a_time_unasked(owner, monkeypatch):
    monkeypatch.setattr("factbus.features.spend.service.SESSIONS_PER_PAGE", 2)
    await owner.publish(*(an_event(SessionRef=f"s{n}") for n in range(3)))
    first = await owner.ok("GET", SPEND, group_by="session")
    rest = await owner.ok("GET", SPEND, group_by="session", cursor=first["cursor"])
    assert [(len(page["groups"]), page["has_more"]) for page in (first, rest)] == [(2, True), (1, False)]
    assert first["totals"]["calls"] == 3
