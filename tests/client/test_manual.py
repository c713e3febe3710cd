import asyncio
import re

import pytest

from tests.support.manual import manual_page

PAGE = manual_page("python")


@pytest.mark.one_database
async def test_the_manuals_examples_run(server, monkeypatch, tmp_path, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACTBUS_URL", server.url)
    monkeypatch.setenv("FACTBUS_TOKEN", server.owner_token)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        await asyncio.to_thread(exec, example, {})

    assert [record.message for record in caplog.records if record.name == "factbus"] == []
    assert len(await server.owner.events("guardrail.observed")) == 2
    for note in ("CN-1042", "CN-1043"):
        [effect] = (await server.owner.ok("GET", "/v1/effects", system="erp", id=note))["items"]
        assert (effect["authorized"], effect["gaps"]) == (True, [])
