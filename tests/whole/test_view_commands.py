"""The views as tables, CSV and JSON."""

import csv

import pytest

from tests.support.facts import an_event

pytestmark = pytest.mark.one_database


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("access", "billing.invoices"),
        ("access drift", "billing.invoices"),
        ("metrics", "commits"),
        ("findings", "usual"),
    ],
)
async def test_each_view_comes_in_three_forms(owner, cli, command, shown):
    assert (await cli(*command.split())).out.startswith("No ")
    await owner.publish(*map(an_event, ("edge.observed", "metric.sampled", "finding.reported")))
    table, rows, document = [await cli(*command.split(), *form) for form in ([], ["--csv"], ["--json"])]
    assert (shown in table.out, shown in str(document.json)) == (True, True)
    assert shown in str(list(csv.DictReader(rows.out.splitlines())))
