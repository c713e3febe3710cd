"""The examples in the manual are taken as they stand."""

import re

import pytest

from tests.support.manual import manual_page


def examples(page):
    return re.findall(r"```json\n(.*?)```", manual_page(page), re.DOTALL)


@pytest.mark.one_database
async def test_the_events_and_the_schema_in_the_manual_are_accepted(cli, tmp_path):
    [schema] = examples("schemas.md")
    (tmp_path / "refund.json").write_text(schema)
    assert (await cli("schemas", "add", "custom.refund.issued", tmp_path / "refund.json")).code == 0
    events = [*examples("events.md"), *re.findall(r"echo '(.*?)'", manual_page("schemas"), re.DOTALL)]
    assert (await cli("publish", "-", "--json", stdin="".join(events))).json["accepted"] == 3
