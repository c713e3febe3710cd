"""Prometheus's `promtool` evaluates each alert rule: when it fires, what it says, and that it is otherwise quiet."""

import re
import subprocess
from pathlib import Path

import yaml

from tests.support.programs import installed

FILE = Path(__file__).parents[2] / "deploy/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(FILE.read_text())["groups"][0]["rules"]}

SERVER = {"job": "factbus", "instance": "one:4318"}
TENANT = {"tenant": "acme"}
SUBSCRIPTION = TENANT | {"subscription": "s1"}
READER = TENANT | {"reader": "spend"}

# An alert's metric, labels, last healthy value, first unhealthy value, and the minutes until it fires.
GAUGES = {
    "FactbusDown": ("up", SERVER, 1, 0, 2),
    "FactbusCannotWrite": ("factbus_store_writable", SERVER, 1, 0, 1),
    "FactbusLedgerHalted": ("factbus_ledger_halted", TENANT, 0, 1, 0),
    "FactbusLedgerDamaged": ("factbus_ledger_damaged", TENANT, 0, 1, 0),
    "FactbusDeadLetters": ("factbus_webhook_dead_letters", SUBSCRIPTION, 0, 1, 5),
    "FactbusDeliveryLate": ("factbus_webhook_lag_seconds", SUBSCRIPTION, 900, 901, 5),
    "FactbusReaderBehind": ("factbus_reader_lag", READER, 50_000, 50_001, 10),
    "FactbusBusDown": ("factbus_bus_up", SERVER, 1, 0, 5),
}


def series(metric, labels, values):
    return {"series": metric + "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}", "values": values}


def quiet(alert, minute):
    return {"alertname": alert, "eval_time": f"{minute}m", "exp_alerts": []}


def firing(alert, minute, labels):
    summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], RULES[alert]["annotations"]["summary"])
    fired = {"exp_labels": labels | RULES[alert]["labels"], "exp_annotations": {"summary": summary}}
    return quiet(alert, minute) | {"exp_alerts": [fired]}


def gauge_test(alert, metric, labels, healthy, unhealthy, minutes):
    """Trouble lasts from minute 30 to 59. Two servers report what is a tenant's, and it makes one alert."""
    values = f"{healthy}+0x29 {unhealthy}+0x29 {healthy}+0x9"
    servers = [SERVER] if labels is SERVER else [SERVER, SERVER | {"instance": "two:4318"}]
    return {
        "input_series": [series(metric, server | labels, values) for server in servers],
        "alert_rule_test": [quiet(alert, 29 + minutes), firing(alert, 30 + minutes, labels), quiet(alert, 60)],
    }


def rejections_test(accepted, rejected, *checks):
    counts = {"accepted": accepted, "rejected": rejected}
    return {
        "input_series": [series("factbus_events_total", {"status": k}, f"0+{v}x60") for k, v in counts.items()],
        "alert_rule_test": checks,
    }


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    rejected = "FactbusEventsRejected"
    assert RULES.keys() == {*GAUGES, rejected}
    tests = [
        *(gauge_test(alert, *case) for alert, case in GAUGES.items()),
        rejections_test(94, 6, quiet(rejected, 15), firing(rejected, 16, {})),
        rejections_test(96, 4, quiet(rejected, 60)),
        rejections_test(0, 0, quiet(rejected, 60)),
    ]
    file = tmp_path / "tests.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(FILE)], "tests": [{"interval": "1m"} | test for test in tests]}))
    ran = subprocess.run([installed("promtool", "prometheus"), "test", "rules", file], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
