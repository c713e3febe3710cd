"""Registering peers, and doing without the `agents` extra."""

import asyncio
import subprocess
import sys

import pytest

from factbus.features.peers.lifecycle import BINDING, CODES
from tests.support.bindings import reaches, settled, start
from tests.support.manual import manual_page
from tests.support.work import refusal, refused


async def test_an_open_binding_keeps_its_generation(translator, ada, admin, receiver):
    first = await admin.get("/binding-specs/translator")
    working = await reaches(ada, await start(ada, "translator", "Slow work"), "working")

    second = await admin.post("/binding-specs", name="translator", protocol="a2a", url=f"{receiver.url}/secret-path")
    assert (second["generation"], second["origin"]) == (2, f"http://127.0.0.1:{receiver.port}")
    assert await ada.list("/binding-specs") == [second]
    await admin.call("DELETE", "/binding-specs/translator")
    for spec in (first["id"], "translator"):
        assert await refused(start(ada, spec)) == (409, "spec_retired")

    translator.finish.set()
    done = await settled(ada, working)
    assert (done["state"], done["spec_generation"]) == ("succeeded", 1)


async def test_a_spec_that_cannot_work_is_refused_with_its_field(admin, editor, receiver):
    usual = {"name": "peer", "protocol": "a2a", "url": receiver.url}
    for wrong, field in [
        ({"url": None}, "url"),
        ({"url": "ftp://127.0.0.1"}, "url"),
        ({"name": "a\x00b"}, "name"),
        ({"protocol": "mcp"}, "tool"),
        ({"tool": "shout"}, "tool"),
        ({"auth_value": "secret"}, "auth_type"),
        ({"auth_type": "bearer", "auth_value": "a\r\nb"}, "auth_value"),
        ({"auth_type": "header", "auth_value": "a", "auth_header_name": "Host"}, "auth_header_name"),
        ({"token_id": editor.caller.token_id}, "token_id"),
        ({"timeout_seconds": 0}, "timeout_seconds"),
    ]:
        error = await refusal(admin.post("/binding-specs", **usual | wrong))
        assert (error.status, error.error["field"]) == (400, field)
    assert await refused(editor.post("/binding-specs", **usual)) == (403, "forbidden")
    assert await admin.list("/binding-specs", retired=True) == []


@pytest.mark.one_database
async def test_without_the_extra_nothing_is_reserved_and_inbound_peers_still_work(translator, ada, admin, monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a", None)
    for command in (
        admin.post("/binding-specs", name="p", protocol="a2a", url=translator.url),
        start(ada, "translator"),
    ):
        error = await refusal(command)
        assert (error.status, error.error["code"]) == (409, "missing_extra")
        assert "[agents]" in error.error["hint"]
    await admin.post("/binding-specs", name="ada", protocol="a2a", token_id=ada.caller.token_id)
    binding = await ada.post("/bindings/inbound", spec="ada", title="Our own work")
    assert await ada.list("/bindings") == [binding]


async def test_the_server_starts_where_the_extra_cannot_be_imported(tmp_path):
    script = f"""
import asyncio, pathlib, sys
sys.modules.update(a2a=None, mcp=None, httpx2=None)
import factbus.features.peers.cli, factbus.demo.scenes
from factbus.server.running import run_server
from factbus.server.settings import Settings

class Stage:
    warn = staticmethod(print)

async def main():
    async with run_server(Settings(data=pathlib.Path({str(tmp_path)!r}), listen="127.0.0.1:0", grpc_listen="off")):
        factbus.demo.scenes.peers.play(Stage())

asyncio.run(main())
"""
    ran = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "Skipped. Giving work to remote peers needs the `agents` extra" in ran.stdout


def test_the_page_prints_the_lifecycle_and_the_codes():
    page = manual_page("peers")
    assert BINDING.markdown() in page
    assert "\n".join(f"| `{code}` | {meaning} |" for code, meaning in CODES.items()) in page
