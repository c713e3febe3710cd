"""The manual prints the very tables that the code obeys."""

from typing import get_args

import pytest

from factbus.features.work.api import lifecycles
from factbus.features.work.api.items import Transition
from tests.support.manual import manual_page


@pytest.mark.parametrize(
    ("page", "name"),
    [("work.md", "ITEM"), *(("messages.md", name) for name in ("MESSAGE", "DELIVERY", "DECISION_REQUEST", "HANDOFF"))],
)
def test_page_holds_the_lifecycle(page, name):
    table = getattr(lifecycles, name).markdown()
    assert table in manual_page(page), f"Put this in docs/{page}:\n{table}"


def test_route_takes_exactly_the_tables_commands():
    in_table = {name for name in lifecycles.ITEM.moves if name != "item.create" and not name.startswith("lease.")}
    assert {body.__struct_config__.tag for body in get_args(Transition)} == in_table
