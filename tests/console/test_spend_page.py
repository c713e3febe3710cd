"""A team lead asks the console what was spent, when and by whom."""

import csv
import io
import re
from datetime import UTC, date, datetime

import pytest
from playwright.async_api import expect

from factbus.features.spend.day_ranges import DayRange, days_to_draw, named_ranges
from tests.support.console import follow_link, press
from tests.support.facts import an_event

NOW = datetime(2027, 3, 17, 18, tzinfo=UTC)  # a Wednesday


@pytest.fixture
def clock(clock):
    clock.shift += NOW - clock.now()
    return clock


def a_cost(dollars, time="2027-03-17T12:00:00Z", **payload):
    return an_event(CostMicroUSD=round(dollars * 10**6), OccurredAt=time, **payload)


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_last_week_and_last_month_are_whole_and_cross_the_new_year():
    named = named_ranges(date(2029, 1, 1))  # a Monday
    assert named["last-week"] == (date(2028, 12, 25), date(2028, 12, 31))
    assert named["last-month"] == (date(2028, 12, 1), date(2028, 12, 31))
    assert named_ranges(date(2028, 3, 31))["last-month"] == (date(2028, 2, 1), date(2028, 2, 29))


@pytest.mark.parametrize("wild", [date.min, date(1970, 1, 1), date(2028, 3, 1), date.max])
@pytest.mark.parametrize("days", [DayRange(None, None), DayRange(date.min, date.max)])
def test_a_wild_date_does_not_move_the_chart(days, wild):
    assert days_to_draw(days, {date(2027, 2, 1), date(2027, 3, 2), wild}, NOW.date()) == (date(2027, 3, 2), 30)
    assert days_to_draw(days, {wild}, NOW.date())[0] == wild


async def test_from_yesterday_in_denver_to_one_persons_spend_and_a_spreadsheet(page, server, owner):
    await owner.publish(
        a_cost(1, "2027-03-16T12:00:00Z", Actor="ann", Labels={"team": "search"}),
        a_cost(2, "2027-03-17T05:30:00Z", Actor="bo", Labels={"team": "=1+1"}),  # still the 16th in Denver
        a_cost(4, "2027-03-10T12:00:00Z", Actor="ann"),
        a_cost(8, "2027-02-28T12:00:00Z", Actor="ann"),
    )
    await follow_link(page, await server.caller("viewer"))
    await page.goto("/console/spend")
    cost, ranking = page.locator(".tile b").first, page.locator(".ranking").first.locator("li")
    for period, spent in [("Last month", "$8.00"), ("Last week", "$4.00"), ("Yesterday", "$1.00")]:
        await press(page, period, "link")
        await expect(cost).to_have_text(spent)
    await page.get_by_label("Time zone").select_option("America/Denver")
    await page.get_by_label("Group by").select_option(label="label team")
    await press(page, "Show")
    await expect(ranking).to_contain_text(["=1+1", "search"])
    async with page.expect_download() as download:
        await press(page, "Download CSV", "link")
    file = await download.value
    assert file.suggested_filename == "estimated-spend-2027-03-16-to-2027-03-16.csv"
    rows = rows_of((await file.path()).read_bytes())
    assert [(row["label:team"], row["cost_usd"]) for row in rows] == [("'=1+1", "2.000000"), ("search", "1.000000")]

    await page.get_by_label("First day").fill("2027-03-16")
    await page.get_by_label("Last day").fill("2027-03-01")
    await page.get_by_label("Group by").select_option(label="person")
    await press(page, "Show")
    await expect(page.get_by_role("alert")).to_contain_text("The last day is before the first.")
    await page.get_by_label("First day").fill("2027-03-01")
    await page.get_by_label("Last day").fill("2027-03-16")
    await press(page, "Show")
    await expect(cost).to_have_text("$7.00")
    await page.locator(".chart a").last.click()
    await expect(cost).to_have_text("$3.00")
    await press(page, "bo", "link")
    await expect(cost).to_have_text("$2.00")
    await press(page, "person bo \N{MULTIPLICATION SIGN}", "link")
    await expect(cost).to_have_text("$3.00")


@pytest.mark.one_database
async def test_the_chart_of_all_time_draws_the_past_and_points_to_a_cost_dated_next_year(console, owner):
    await owner.publish(a_cost(1), a_cost(2, "2026-10-07T12:00:00Z"), a_cost(4, "2028-03-17T12:00:00Z"))
    page = await console.read("/console/spend?period=all")
    assert "Cost $7.00" in page
    assert "Mon 15 Mar 2027 to Wed 17 Mar 2027: $1.00" in page
    assert "Wed 7 Oct 2026 to Sun 11 Oct 2026: $2.00" in page
    assert "$4.00 that is dated outside the chart: 2028-03-17" in page
    assert "Cost $7.00" in await console.read("/console/spend?from=0001-01-01&to=9999-12-31&timezone=Asia/Tokyo")


@pytest.mark.one_database
async def test_groups_are_paged_and_the_download_has_them_all_as_text(console, owner):
    odd = ["+1+1", " @SUM(A1)", "-2+3", 'a;=1,"b"', "Zoë"]
    await owner.publish(
        *(a_cost(n + 1, AgentRef=name) for n, name in enumerate([*odd, *map("bot{}".format, range(50))]))
    )
    first = await console.page("/console/spend?group_by=agent")
    more = re.search(r'rel="next" href="([^"]*)"', first)[1].replace("&amp;", "&")
    assert ("Zoë" in first, "Zoë $5.00" in await console.read(more)) == (False, True)
    rows = rows_of((await console.get("/console/spend/csv?group_by=agent")).content)
    assert [row["agent"] for row in rows[50:]] == ["Zoë", 'a;=1,"b"', "'-2+3", "' @SUM(A1)", "'+1+1"]
    [day] = rows_of((await console.get("/console/spend/csv?chart=1")).content)
    assert (day["day"], day["calls"], day["cost_usd"]) == ("2027-03-17", "55", "1540.000000")


@pytest.mark.one_database
async def test_a_bad_address_is_explained_beside_the_form(console):
    for query, words in [
        ("from=soon", "That is not a date."),
        ("timezone=Mars/Olympus", "is not an IANA time zone"),
        ("group_by=colour", "spend is not divided by"),
        ("cursor=x", "This cursor does not belong"),
    ]:
        answer = await console.get(f"/console/spend?{query}")
        assert (answer.is_client_error, words in answer.text, "First day" in answer.text) == (True, True, True), query


@pytest.mark.one_database
async def test_a_budget_says_whether_it_is_enforced_and_opens_its_own_period(console, owner):
    await owner.publish(
        a_cost(2, "2027-03-15T05:00:00Z"), a_cost(4, "2027-03-15T07:00:00Z")
    )  # Sunday, Monday in Denver
    for name, dollars, enforce in [("watch", 1, False), ("roomy", 9, True), ("tight", 1, True)]:
        budget = {"name": name, "limit_micro_usd": dollars * 10**6, "period": "week", "timezone": "America/Denver"}
        await owner.ok("POST", "/v1/m/finops/budgets", budget | {"enforce": enforce})
    page = await console.read("/console/spend/budgets")
    assert "watch $4.00 of $1.00 This week (America/Denver) over budget reports only" in page
    assert "roomy $4.00 of $9.00 This week (America/Denver) enforced" in page
    assert "tight $4.00 of $1.00 This week (America/Denver) over budget enforced: stopping agents" in page
    address = re.search(r'href="([^"]*)">tight', await console.page("/console/spend"))[1].replace("&amp;", "&")
    spend = await console.read(address)
    assert "from Mon 15 Mar 2027 to Sun 21 Mar 2027, with days in America/Denver" in spend
    assert "Cost $4.00" in spend
