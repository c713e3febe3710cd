import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
import yaml

from factbus.server.settings import Settings
from tests.support.facts import an_event, eventually
from tests.support.manual import manual_page
from tests.support.programs import installed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("file", ["Dockerfile", "deploy/compose.yaml", "deploy/factbus.service"])
def test_deployment_files_set_only_options_that_exist(file):
    named = {name.lower() for name in re.findall(r"FACTBUS_([A-Z_]+)", (ROOT / file).read_text())}
    assert named
    assert named <= Settings.__dataclass_fields__.keys()


@pytest.mark.one_database
async def test_the_alerts_and_the_manual_name_the_metrics_that_a_server_has(owner):
    await owner.publish(an_event())

    async def scraped():
        text = (await owner.get("/metrics")).text
        return "factbus_reader_lag{" in text and set(re.findall(r"# TYPE (factbus_\w+)", text))

    served = {name for name in await eventually(scraped) if not name.endswith("_created")}
    rules = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"][0]["rules"]
    assert {name for rule in rules for name in re.findall(r"factbus_\w+", rule["expr"])} <= served
    assert set(re.findall(r"`(factbus_\w+)`", manual_page("operations"))) == served


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    def complaints(text):
        unit = tmp_path / "factbus.service"
        unit.write_text(text.replace("/opt/factbus/bin/", f"{Path(sys.executable).parent}/"))
        command = [installed("systemd-analyze", "systemd"), "verify", unit]
        ran = subprocess.run(command, capture_output=True, text=True)
        # An unknown key is only a warning, and this machine's own units may have some too.
        return ran.returncode, [line for line in ran.stderr.splitlines() if unit.name in line]

    text = (ROOT / "deploy/factbus.service").read_text()
    assert complaints(text) == (0, [])
    assert "ProtectHouse" in complaints(text.replace("ProtectHome", "ProtectHouse"))[1][0]


async def health_check(data, listen):
    """Run the Dockerfile's HEALTHCHECK, and return its exit status and what it said."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    python, script = json.loads(re.search(r"^HEALTHCHECK .*CMD (.*)", dockerfile, re.MULTILINE)[1])
    source = f"deploy/{Path(script).name}"
    assert (python, f"COPY {source} {Path(script).parent}/" in dockerfile) == ("python", True)
    assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
    environment = {"FACTBUS_DATA": str(data), "FACTBUS_LISTEN": listen}
    command = [sys.executable, ROOT / source]
    ran = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, text=True)
    return ran.returncode, ran.stderr.strip()


@pytest.mark.one_database
async def test_the_images_health_check_works_with_and_without_tls(server, receiver, tmp_path):
    data, address = server.settings.folder, server.url.partition("://")[2]
    assert await health_check(data, address) == (0, "")

    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("facts.example.com").private_key_and_cert_chain_pem.write_to_path(pem)
    await server.restart(tls_cert=pem, tls_key=pem)
    assert server.url.startswith("https:")
    elsewhere = f"127.0.0.1:{receiver.port}"
    receiver.answers(503)
    assert await health_check(data, elsewhere) == (0, "")  # as when --listen overrides the image's variable
    (data / "server.url").unlink()
    assert await health_check(data, address.replace("127.0.0.1", "0.0.0.0")) == (0, "")

    assert await health_check(data, elsewhere) == (1, "/readyz answered 503.")
    await server.stop()
    assert await health_check(data, address) == (1, f"Nothing answers at {address}.")
