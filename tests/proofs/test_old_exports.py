"""The files in format-1 came from a real server. They are never made again: auditors hold ones like them."""

from pathlib import Path

import pytest

from tests.proofs import second_verifier
from tests.support.cli import run_cli

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whole.zip", {"records": 32, "complete": True, "withheld": 0, "expired": 2, "erased": 3, "restores": 1}),
        ("selection.zip", {"records": 8, "complete": False, "withheld": 1, "expired": 1, "erased": 1, "restores": 1}),
    ],
)
def test_an_export_in_format_1_verifies_for_good(name, expected):
    key, earlier = FORMAT_1 / "first.key", FORMAT_1 / "earlier.checkpoint"
    verified = run_cli("verify", FORMAT_1 / name, "--key", key, "--after-checkpoint", earlier, "--json")
    assert verified.code == 0
    assert expected.items() <= verified.json["contents"].items()
    assert second_verifier.verify(FORMAT_1 / name, key.read_text().strip()) == expected["records"]
