"""The manual's tables say what the code does."""

import re

from factbus.features.webhooks.api import NewSubscription
from factbus.features.webhooks.delivery import NEXT_STATES
from tests.support.manual import manual_page

PAGE = manual_page("webhooks")


def test_every_option_is_documented():
    assert [name for name in NewSubscription.__struct_fields__ if f"`{name}`" not in PAGE] == []


def test_the_lifecycle_is_the_documented_one():
    for status, following in NEXT_STATES.items():
        [cell] = re.findall(rf"^\| `{status}` \|[^|]*\|([^|]*)\|$", PAGE, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", cell)) == following
