"""Which text counts as naming a person."""

import pytest

from factbus.events.mentions import Mentions
from factbus.features.privacy.removal import as_ranges


@pytest.mark.parametrize(
    "value", ["ana", "user:ANA", "/home/ana/notes", "Ask Ana.", ["x", {"by": "ana"}], {"user:ana": 1}]
)
def test_a_name_is_found_wherever_it_stands_alone(value):
    assert Mentions("ana").found_in(value)


@pytest.mark.parametrize("value", ["banana", "ana.ruiz", "mari-ana", "ana@x.test", "ana_2", {"ana": 1}, None, 7])
def test_a_longer_name_or_a_field_of_that_name_is_someone_else(value):
    assert not Mentions("ana").found_in(value)


def test_an_address_is_taken_literally():
    text = "ana+ai@x.test, diana+ai@x.test, ana+ai@x.test.uk, anaai@xatest"
    assert Mentions("ana+ai@x.test").removed_from(text) == text.replace("ana+ai@x.test", "[erased]", 1)


def test_removed_records_are_listed_as_runs():
    assert as_ranges([9, 1, 2, 3, 5]) == [(1, 3), (5, 5), (9, 9)]
