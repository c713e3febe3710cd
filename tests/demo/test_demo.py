import shutil

import httpx

from factbus.events.catalog import CATALOG
from tests.support.cli import run_cli
from tests.support.servers import ServerProcess


def test_the_demo_tells_its_story_and_leaves_a_log_with_every_kind_of_event(demo, tmp_path):
    for said in ("answered 503", "retried under the same delivery id", "verify day.zip", "verify forged.zip"):
        assert said in demo.printed
    for said in ("Sent 40 EUR", "Sent 25000 EUR", "The policy accounts-stay-open denies"):
        assert said in demo.printed

    with ServerProcess(shutil.copytree(demo.folder, tmp_path / "day")) as server:
        headers = {"Authorization": f"Bearer {server.owner_token}"}
        page = httpx.get(f"{server.url}/v1/events?limit=1000", headers=headers, trust_env=False).json()
    expected = {name for name, entry in CATALOG.items() if not entry.has_context} - {"audit.recorded"}
    assert len(expected) == 38
    assert expected - {event["Type"] for event in page["items"]} == set()


def test_the_demo_keeps_out_of_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "factbus.db").touch()
    ran = run_cli("demo", "--data", tmp_path)
    assert (ran.code, "not empty" in ran.err) == (1, True)
