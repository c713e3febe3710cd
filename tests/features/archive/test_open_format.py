"""What a real server archives verifies without it, and the guide's DuckDB queries give the server's own answers."""

import re
import subprocess
import sys

import duckdb
import pyarrow.parquet as pq
import pytest

from benchmarks.loads import evidence_event
from tests.features.privacy.test_reach import erase
from tests.support.archive import archive_all, rows_in, segment_files
from tests.support.cli import run_cli
from tests.support.facts import TIME, an_event
from tests.support.manual import DOCS
from tests.support.subjects import a_step, an_effect

pytestmark = pytest.mark.one_database

KIM = "kim@example.com"


def a_cost(team, micro_usd, **payload):
    return an_event(CostMicroUSD=micro_usd, **({"Labels": {"team": team}} if team else {}), **payload)


def reversal_of(event):
    negated = {name: -value for name, value in event["Payload"].items() if type(value) is int}
    return {"Type": "cost.sampled", "Payload": event["Payload"] | negated | {"Reverses": event["ID"]}}


async def test_verify_follows_an_archive_through_erasure_rotation_and_tenants(server, cli, folder, tmp_path):
    key = (await cli("ledger", "key")).out.strip()
    await server.owner.publish(a_cost("search", 1, Actor=KIM), a_step(), an_effect("CN-1"))
    (tmp_path / "kept").write_text((await cli("ledger", "checkpoint")).out)
    await archive_all(server)
    await server.owner.ok("POST", "/v1/ledger/rotate-key")
    await server.owner.publish(a_cost("search", 2))
    await archive_all(server)
    await erase(server, KIM, vacuum=False)

    report, records = tmp_path / "report.html", len(rows_in(folder))
    ran = await cli("verify", folder, "--key", key, "--after-checkpoint", tmp_path / "kept", "--html", report)
    assert ran.code == 0, ran
    assert ran.out.startswith(f"Valid. It is intact and signed by the successor of a pinned key.\nIt holds {records} ")
    assert "0 withheld, 0 expired, 1 erased" in ran.out
    assert "The log still begins with" in ran.out
    assert "CN-1" in report.read_text()
    assert "evidence.zip" not in report.read_text()

    acme = await server.tenant("Acme")
    await acme.publish(a_cost("sales", 3))
    await archive_all(server)
    keys = ["--key", key, "--key", (await cli("ledger", "key", token=acme.token)).out.strip()]
    assert "a report is of one tenant" in (await cli("verify", folder, *keys, "--html", report)).err
    await server.stop()

    assert run_cli("verify", folder, *keys, "--after-checkpoint", tmp_path / "kept").code == 0
    assert run_cli("verify", folder / "default", "--key", key).code == 0
    ran = run_cli("verify", folder, "--key", key, "--json")
    assert ran.code == 3
    assert {name: log["verdict"] for name, log in ran.json["logs"].items()} == {
        "+Acme": "unanchored",
        "default": "valid",
    }
    segment_files(folder / "default")[0].unlink()
    ran = run_cli("verify", folder, *keys)
    assert ran.code == 1
    assert ran.out.startswith("Invalid. default: Record 1 is missing: no segment holds records 1 to ")


async def test_the_guides_queries_give_the_servers_answers(server, cli, folder, tmp_path):
    owner = server.owner
    wrong, unknown = a_cost("search", 9_000_000), a_cost("billing", 0, Unpriced=True, ModelRef="in-house")
    hook = {"OriginKind": "session", "OriginRef": "s-1", "Source": "hook"}
    await owner.publish(
        wrong,
        unknown,
        a_cost("billing", 0, Unpriced=True, ModelRef="in-house"),
        a_cost("search", 1_250_000, Provenance="billed"),
        a_cost("search", -250_000, Provenance="billed"),
        a_cost("billing", 700, Provenance="estimated", CallRef="msg_1"),
        a_cost("billing", 11, Provenance=""),
        a_cost(None, 5),
        a_cost("search", 77, OccurredAt="2026-09-01T01:00:00+02:00"),
        a_cost("search", 88, OccurredAt="2026-09-01T00:00:00Z") | {"Time": "2026-08-31T00:00:00Z"},
        a_step(),
        a_step("tool.completed", actor="billing", attempt=1, outcome="succeeded"),
        a_step(actor="agent:other"),
        an_event("edge.observed", OriginRef="billing"),
        an_event("edge.observed"),
        an_event("edge.observed", source="billing", **hook),
        an_event("edge.observed", source="other", **hook),
    )
    await archive_all(server)
    stored = {event["ID"]: event for event in await owner.events("cost.sampled")}
    await owner.publish(reversal_of(stored[unknown["ID"]]), a_cost("billing", 900, CallRef="msg_1"))
    await archive_all(server)
    await owner.publish(reversal_of(stored[wrong["ID"]]), a_cost("search", 900_000), an_effect("CN-1"))
    recent = tmp_path / "recent.parquet"
    assert (await cli("events", "--from-seq", len(rows_in(folder)) - 3, "--parquet", recent)).code == 0

    guide = (DOCS / "guides/archive.md").read_text()
    guide = guide.replace("/srv/factbus-archive", str(folder)).replace("'recent.parquet'", f"'{recent}'")
    *views, spend, without_payloads, actions = re.findall(r"```sql\n(.*?)```", guide, re.DOTALL)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute("SET TimeZone = 'Asia/Tokyo';" + "".join(views))
        teams = {team: numbers for team, *numbers in db.sql(spend).fetchall()}
        steps = db.sql(f"SELECT sequence, target FROM ({actions.strip().rstrip(';')})").fetchall()
        assert db.sql(without_payloads).fetchall() == [(0,)]

    servers = {team: [0, 0, 0] for team in teams}
    for column, provenance in enumerate(["estimated", "billed"]):
        query = {"group_by": "label:team", "since": "2026-08-01", "until": "2026-09-01", "provenance": provenance}
        for group in (await owner.ok("GET", "/v1/m/finops/spend", **query))["groups"]:
            numbers = servers[group["key"]["label:team"]]
            numbers[column] = group["cost_micro_usd"] / 1e6
            numbers[2] += group["unpriced_calls"] + group["calls_without_usage"]
    assert teams == servers == {"search": [0.900077, 1.0, 0], "billing": [0.000911, 0, 1], None: [0.000005, 0, 0]}

    [command] = re.findall(r"`factbus (events --actor billing .*?)`", guide)
    listed = (await cli(*command.replace("'", "").split(), "--json")).json
    assert sorted(seq for seq, _ in steps) == [event["Seq"] for event in listed]
    assert [target for _, target in steps].count("billing.invoices") == 2
    assert len(steps) == 5


async def test_a_selection_is_written_with_the_archives_own_rows(server, cli, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("factbus.features.events.cli.parquet_file.MAX_LIMIT", 2)
    monkeypatch.setattr("factbus.features.events.cli.parquet_file._GROUP_BYTES", 1500)
    costs = [a_cost("Zoë\u2028", number) for number in range(4)]
    await server.owner.publish(
        *costs, evidence_event(0) | {"event_time": TIME, "unknown": {"kept": 1}}, an_event("edge.observed")
    )
    await archive_all(server)
    archived, out = rows_in(folder), tmp_path / "out.parquet"

    async def written(*options, token=None):
        ran = await cli("events", "--parquet", out, *options, token=token)
        assert ran.code == 0, ran
        assert pq.read_schema(out) == pq.read_schema(segment_files(folder)[0])
        return pq.read_table(out).to_pylist()

    assert await written() == archived
    assert any(row["extensions"] for row in archived)
    cost_rows = [row for row in archived if row["event_type"] == "cost.sampled"]
    assert await written("--type", "cost.sampled", "--limit", 3) == cost_rows[1:]
    assert await written("--type", "cost.sampled", "--limit", 3, "--from-seq", 1) == cost_rows[:3]
    assert await written("--actor", "nobody") == []

    viewer, agent = await server.caller("viewer"), await server.caller("agent")
    seen = await written(token=viewer.token)
    assert [row["sequence"] for row in seen] == [event["Seq"] for event in await viewer.events()]
    assert "edge.observed" not in {row["event_type"] for row in seen}
    assert "audit:read" in (await cli("events", "--parquet", out, token=agent.token)).err
    assert "cannot be combined" in (await cli("events", "--parquet", out, "--csv")).err
    assert pq.read_table(out).to_pylist() == seen
    assert "holds no proof" in (await cli("verify", out)).out


@pytest.mark.parametrize("command", [["verify", "."], ["events", "--parquet", "out.parquet"]])
def test_without_the_extra_each_command_names_the_cure(command, tmp_path):
    (tmp_path / "_factbus.json").touch()
    program = "import sys; sys.modules['pyarrow'] = None; from factbus.cli import main; sys.exit(main(sys.argv[1:]))"
    ran = subprocess.run([sys.executable, "-c", program, *command], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode
    assert "pip install '.[archive]'" in ran.stderr
    assert not ran.stdout
