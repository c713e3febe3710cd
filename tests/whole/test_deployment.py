import re
from pathlib import Path

import pytest
import yaml

from factbus.server.settings import Settings
from tests.support.facts import an_event, eventually
from tests.support.manual import manual_page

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
