"""The page about the bus stays true."""

import re
import subprocess
import sys

from factbus.events.catalog import LIVE_TYPES
from tests.support.manual import manual_page

PAGE = manual_page("bus")


def test_the_first_example_prints_what_it_says():
    example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    printed = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, check=True).stdout
    assert printed == example.rpartition("# ")[2]


def test_every_live_type_is_listed():
    assert [name for name in LIVE_TYPES if f"`{name}`" not in PAGE] == []
