"""What the pages show, to whom, and of what they are given."""

import html
import re
from uuid import uuid4

import pytest
import sqlalchemy as sa

from factbus.ledger.tables import heads
from tests.support.approvals import ask
from tests.support.facts import an_event, eventually

HOSTILE = "<script>alert(1)</script>\"'><img src=x>{{7*7}}\u202e/../?&#"
WORK_ITEMS = "/v1/m/sessions/work-items"
SECTIONS = [
    *("events", "executions", "access", "spend", "findings"),
    *("webhooks", "approvals", "work", "ledger", "settings"),
]


def a_step(type, run="run-1", **payload):
    return {"Type": type, "Payload": payload, "Context": {"execution_id": run}}


async def crawl(visitor):
    """Every page that links lead to, taking one of each path and set of parameters."""
    waiting, pages = ["/"], {}
    while waiting:
        address = waiting.pop()
        if (shape := re.sub(r"=[^&]*", "", address)) not in pages:
            pages[shape] = answer = await visitor.get(address)
            assert answer.status_code == 200, address
            waiting += map(html.unescape, re.findall(r'<a (?!download)[^>]*href="(/[^"]*)"', answer.text))
    return pages


@pytest.fixture
async def busy(server, owner, subscribe, receiver, clock):
    """A tenant with something on every page, all of it under a hostile name."""
    now, tool = clock.now().isoformat(), {"tool": {"name": HOSTILE}, "operation_id": HOSTILE}
    receiver.answers(400)
    await subscribe(name=HOSTILE, description=HOSTILE)
    rule = {"match": {"action": HOSTILE.replace("\u202e", "")}}  # a rule may not hold that character, but its name may
    await owner.ok("POST", "/v1/m/governance/policies", {"name": HOSTILE, "kind": "approval", "spec": rule})
    await owner.publish(
        an_event(source=HOSTILE, ModelRef=HOSTILE, AgentRef=HOSTILE, OccurredAt=now),
        an_event("edge.observed", OriginRef=HOSTILE, ResourceRef=HOSTILE, ResourceKind=HOSTILE),
        an_event("edge.observed", Source="policy", ResourceRef=f"unused {HOSTILE}"),
        an_event("finding.reported", Title=HOSTILE, SubjectRef=HOSTILE),
        a_step("request.accepted", name=HOSTILE),
        a_step("tool.attempted", **tool),
        a_step("effect.confirmed", external_reference={"system": HOSTILE, "id": HOSTILE}, **tool),
    )
    agent = await server.caller("agent", name=HOSTILE, agent=HOSTILE)
    await ask(agent, action=HOSTILE, reason=HOSTILE, preview=HOSTILE)
    item = {"title": HOSTILE, "brief_md": HOSTILE, "acceptance": [HOSTILE]}
    await owner.ok("POST", WORK_ITEMS, item)

    async def has_died():
        return (await owner.ok("GET", "/v1/m/eventing/dead-letters"))["items"]

    await eventually(has_died)


@pytest.mark.one_database
async def test_an_empty_console_shows_how_to_connect_an_agent(server, console, owner):
    assert {f"/console/{name}" for name in SECTIONS} <= (await crawl(console)).keys()
    welcome = await console.read("/")
    assert "factbus connect claude-code" in welcome
    sample = re.search(rf"curl {server.url}/v1/events .* -d '(.*?)'", welcome)[1]
    assert (await owner.post("/v1/events", content=sample)).status_code == 200
    assert "Events received" in await console.read("/")
    assert "console" not in "".join((await owner.ok("GET", "/openapi.json"))["paths"])


async def test_peoples_text_is_only_text_on_every_page(console, busy):
    pages = await crawl(console)
    for address, answer in pages.items():
        policy = answer.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self';")
        assert not re.search(r"<script>|<img src=x|\u202e|<style| style=|(src|href)=\"(http|//)", answer.text), address
    quoting = {
        part for answer in pages.values() if "&lt;script&gt;" in answer.text for part in answer.url.path.split("/")
    }
    assert set(SECTIONS) - quoting == {"ledger"}


@pytest.mark.one_database
@pytest.mark.parametrize("role", ["agent", "viewer", "editor"])
async def test_a_role_is_offered_only_what_it_may_use(server, visit, busy, role):
    pages = await crawl(await visit((await server.caller(role, user="ana")).token))
    forms = {
        action.rpartition("/")[2]
        for answer in pages.values()
        for action in re.findall(r'method="post" action="([^"]*)"', answer.text)
    }
    editing = {"save", "test", "switch", "rotate", "delete"}
    reading = {"export", "report"}
    assert forms - {"sign-out"} == {"agent": set(), "viewer": reading, "editor": reading | {*editing}}[role]
    assert ("/console/access" in pages) == (role == "editor")


@pytest.mark.one_database
async def test_a_policy_and_a_tenants_border_hold_in_the_console(server, visit, owner):
    edge, cost = await owner.publish(an_event("edge.observed"), an_event(source="payroll", ModelRef="secret-model"))
    viewer = await visit((await server.caller("viewer")).token)
    assert "secret-model" in await viewer.read("/console/events")
    cedar = 'forbid (principal, action, resource) when { resource.source == "payroll" };'
    await owner.ok("POST", "/v1/m/governance/policies", {"name": "payroll", "spec": {"cedar": cedar}})
    for address in ("events", "events/live", f"events/{cost['seq']}", f"events/{edge['seq']}"):
        assert not re.search("secret-model|billing.invoices", await viewer.read(f"/console/{address}"))
    assert "Only the header is shown" in await viewer.read(f"/console/events/{edge['seq']}")
    outsider = await visit((await server.tenant("other")).token)
    assert (await outsider.get(f"/console/events/{cost['seq']}")).status_code == 404


async def test_an_odd_address_gets_a_page_and_never_a_failure(console, owner):
    await owner.publish(an_event("edge.observed"), an_event(OccurredAt="1970-01-02T00:00:00Z"))
    names = ["cursor", "type", "source", "since", "origin", "resource", "actor", "id", "status", "column", "done"]
    paths = [f"/console/{name}" for name in (*SECTIONS, "executions/run", "settings/policies")]
    for odd in ("%00", "9" * 30, "%ff%F0%9F%92%A5", "²"):
        addresses = [f"{path}?{'&'.join(f'{name}={odd}' for name in names)}" for path in ("/", *paths)]
        addresses += [f"{path}/{odd}" for path in (*paths[:-2], "/console", "/console/webhooks/deliveries")]
        for address in [*addresses, "/console/spend?period=all", "/console/events/0"]:
            answer = await console.get(address)
            assert answer.status_code in {200, 400, 404}, address
            assert answer.headers["content-type"].startswith("text/html"), address


@pytest.mark.one_database
async def test_events_are_filtered_and_paged_and_a_reader_who_falls_behind_gets_the_newest(console, owner):
    seqs = [each["seq"] for each in await owner.publish(*(an_event(source=f"s{n % 2}") for n in range(120)))]

    def shown(page):
        return [int(seq) for seq in re.findall(r'data-seq="(\d+)"', page)]

    first = await console.page("/console/events?type=cost.*&source=s1")
    second = await console.page(html.unescape(re.search(r'rel="next" href="([^"]*)"', first)[1]))
    assert shown(first) + shown(second) == seqs[::-2]
    news = await console.get("/console/events/live?type=cost.sampled&from_seq=1")
    assert (shown(news.text), news.headers["factbus-placing"]) == (seqs[:-51:-1], "replace")
    misspelt = await console.get("/console/events?type=cost.sample")
    assert (misspelt.status_code, "Did you mean cost.sampled?" in misspelt.text) == (400, True)


async def test_an_event_shows_its_record_its_own_deliveries_and_its_proof(console, owner, subscribe, receiver):
    await subscribe(name="wanted")
    await subscribe(name="unwanted", event_types=["metric.sampled"])
    cost, _ = await owner.publish(an_event(), an_event("metric.sampled"))

    async def once_delivered():
        return "http_200" in (page := await console.read(f"/console/events/{cost['seq']}")) and page

    page = await eventually(once_delivered)
    assert (await owner.get("/v1/ledger/records", params={"from_seq": cost["seq"], "limit": 1})).text.strip() in page
    assert ("Included in the ledger" in page, "unwanted" in page) == (True, False)


@pytest.mark.one_database
async def test_a_gap_is_marked_where_it_falls_in_the_timeline(console, owner):
    tool = {"tool": {"name": "mail.send"}, "operation_id": "op"}
    steps = [("request.accepted", {}), ("tool.attempted", tool), ("model.called", {"model": {"name": "m"}})]
    await owner.publish(*(a_step(type, "a/../b", **payload) for type, payload in steps))
    link = re.search(r'href="(/console/executions/run[^"]*)"', await console.page("/console/executions"))[1]
    marked = "Request accepted .* Tool attempted .*Gap. Attempt 1 of mail.send has no outcome. .* Model called"
    assert re.search(marked, await console.read(link))


@pytest.mark.one_database
async def test_unpriced_calls_are_not_shown_as_free_nor_billed_costs_added_to_estimates(console, owner, clock):
    now = clock.now().isoformat()
    await owner.publish(
        an_event(CostMicroUSD=1_250_000, AgentRef="triage", OccurredAt=now),
        an_event(ModelRef="in-house", CostMicroUSD=0, Unpriced=True, OccurredAt=now),
        an_event(CostMicroUSD=9_000_000, Provenance="billed", OccurredAt=now),
    )
    page = await console.read("/console/spend")
    for words in ("Cost $1.25", "Unpriced calls 1", "in-house unknown", "triage $1.25", "$1.25, and 1 unpriced call"):
        assert words in page
    assert "Cost $9.00" in await console.read("/console/spend?provenance=billed")


@pytest.mark.one_database
async def test_the_board_shows_who_holds_an_item(server, console, owner):
    item = await owner.ok("POST", WORK_ITEMS, {"title": "Reconcile"})
    await owner.ok("POST", f"{WORK_ITEMS}/{item['id']}/transitions", {"command": "item.ready"})
    agent = await server.caller("agent", agent="bookkeeper")
    await agent.ok("POST", f"{WORK_ITEMS}/{item['id']}/lease/acquire", {"holder_sid": "session-1"})
    assert "Active 1 Reconcile bookkeeper Fence 1, lease ends in" in await console.read("/console/work")
    blocking = {"command": "item.block", "reason": f"Binding {uuid4()} is unknown. The reply was lost."}
    await owner.ok("POST", f"{WORK_ITEMS}/{item['id']}/transitions", blocking)
    assert "Blocked 1 Reconcile The reply was lost." in await console.read("/console/work")


@pytest.mark.one_database
async def test_a_halted_ledger_says_why_and_its_events_can_still_be_read(server, console, owner):
    [sealed] = await owner.publish(an_event())
    await server.services.store.write(lambda tx: tx.execute(sa.update(heads).values(halted="It was restored.")).close())
    for address in ("/", "/console/ledger", f"/console/events/{sealed['seq']}"):
        assert "It was restored." in await console.read(address)
