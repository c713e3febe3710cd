"""A program that follows a release's manual keeps working."""

import asyncio

import pytest

from tests.releases import surface
from tests.releases.tour import printed_shapes


def test_no_command_or_option_is_lost(release):
    assert surface.lost(release / "commands.tsv", surface.commands()) == {}


def test_no_python_name_or_parameter_is_lost(release, tmp_path):
    assert surface.lost(release / "python.tsv", surface.python(tmp_path)) == {}


@pytest.mark.one_database
async def test_no_route_or_field_is_lost(release, owner):
    assert surface.lost(release / "routes.tsv", surface.routes(await owner.ok("GET", "/openapi.json"))) == {}


@pytest.mark.one_database
async def test_no_permission_or_metric_is_lost(release, upgraded):
    assert surface.lost(release / "names.tsv", surface.names((await upgraded.owner.get("/metrics")).text)) == {}


@pytest.mark.one_database
async def test_no_command_prints_less_json(release, upgraded, tmp_path, receiver):
    where = upgraded.url, upgraded.owner.token, upgraded.data, tmp_path, receiver.url
    assert surface.lost(release / "printed.tsv", await asyncio.to_thread(printed_shapes, *where)) == {}


def test_a_loss_is_noticed(tmp_path):
    surface.write(tmp_path / "pinned", {"kept": {"a"}, "changed": {"a", "b?"}, "removed": set()})
    today = {"kept": {"a", "new"}, "changed": {"a", "b"}}
    assert surface.lost(tmp_path / "pinned", today) == {"changed": ["b?"], "removed": ["all of it"]}
