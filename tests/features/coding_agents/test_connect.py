"""The settings that `factbus connect` prints, and `connect check`, which tries them."""

import json
import os
import shlex
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.one_database

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/config.toml", "gemini": ".gemini/settings.json"}


@pytest.fixture
def laptop(cli, tmp_path):
    """Saves settings in a fresh home, and returns the failed checks by name."""

    async def check(agent, text):
        path = tmp_path / FILES[agent]
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        home = {"HOME": tmp_path, "XDG_STATE_HOME": tmp_path, "CLAUDE_CONFIG_DIR": "", "CODEX_HOME": ""}
        ran = await cli("connect", "check", agent, "--json", env=home)
        failed = [f"{it['name']}: {it['detail']}" for it in ran.json.get("checks", []) if not it["ok"]]
        assert ran.code == bool(failed or "error" in ran.json)
        return failed or ran.err

    return check


def trusted(config):
    states = (
        f'[hooks.state."config.toml:{when}_tool_use:0:0"]\ntrusted_hash = "sha256:1"\n' for when in ("pre", "post")
    )
    return config + "".join(states)


async def test_claude_codes_settings_have_a_token_that_can_only_publish(server, cli):
    settings = (await cli("connect", "claude-code", "--user", "dana")).json
    env = settings["env"]
    assert set(settings) == {"env", "hooks"}
    assert (env["OTEL_EXPORTER_OTLP_PROTOCOL"], env["OTEL_EXPORTER_OTLP_ENDPOINT"]) == ("http/protobuf", server.url)
    assert env["OTEL_EXPORTER_OTLP_HEADERS"] == f"Authorization=Bearer {env['FACTBUS_TOKEN']}"
    assert env["OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"] == "cumulative"
    laptop = server.using(env["FACTBUS_TOKEN"])
    assert (await laptop.post("/v1/logs", json={})).status_code == 200
    assert (await laptop.get("/v1/events")).status_code == 403


@pytest.mark.parametrize(
    ("agent", "event", "options", "timeout"),
    [
        ("claude-code", "PreToolUse", [], 600),
        ("codex", "PreToolUse", ["--agent", "codex"], 600),
        ("gemini", "BeforeTool", ["--agent", "gemini"], 600_000),
    ],
)
async def test_the_gate_is_named_by_its_full_path_and_has_time_to_wait(cli, agent, event, options, timeout):
    made = (await cli("connect", agent, "--user", "dana", "--gate", "--label", "team=search", "--json")).json
    assert (made["role"], made["user"], made["agent"], made["labels"]) == ("agent", "dana", agent, {"team": "search"})
    [hook] = made["hooks"][event][0]["hooks"]
    program, *arguments = shlex.split(hook["command"])
    assert Path(program).is_absolute()
    assert os.access(program, os.X_OK)
    assert (arguments, hook["timeout"]) == (["hook", *options, "--gate"], timeout)


async def test_codex_gets_toml_that_keeps_an_awkward_path_whole(cli):
    path = '/opt/Zoë\'s "tools"/factbus'
    config = tomllib.loads((await cli("connect", "codex", "--hook-path", path)).out)
    assert config["otel"]["log_user_prompt"] is False
    assert shlex.split(config["hooks"]["PostToolUse"][0]["hooks"][0]["command"])[0] == path
    assert (await cli("connect", "codex", "--hook-path", "factbus")).code == 2


async def test_connect_otel_prints_lines_for_a_shell(server, cli):
    lines = [shlex.split(line) for line in (await cli("connect", "otel", "--name", "support bot")).out.splitlines()]
    assert {command for command, _ in lines} == {"export"}
    assert ["export", f"OTEL_EXPORTER_OTLP_ENDPOINT={server.url}"] in lines
    assert ["export", "OTEL_SERVICE_NAME=support bot"] in lines
    assert (await cli("connect", "otel", "--protocol", "grpc")).code == 2


@pytest.mark.parametrize("agent", FILES)
async def test_the_printed_settings_pass_the_check(owner, cli, laptop, agent):
    printed = (await cli("connect", agent, "--user", "dana", "--gate")).out
    saved = {"codex": trusted(printed), "gemini": f"// mine\n{printed}"}.get(agent, printed)
    assert not await laptop(agent, saved)
    assert len(await owner.events("tool.completed")) == 1


async def test_the_check_names_each_fault_of_a_set_up(cli, laptop):
    settings = (await cli("connect", "claude-code", "--user", "dana", "--gate")).json
    hooks = {name: groups[0]["hooks"][0] for name, groups in settings["hooks"].items()}
    hooks["PreToolUse"] |= {"command": "factbus hook --gate", "timeout": 60}
    hooks["PostToolUse"]["command"] = "/gone/factbus hook"
    del settings["hooks"]["PostToolUseFailure"], settings["env"]["OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"]
    settings["env"]["OTEL_EXPORTER_OTLP_HEADERS"] += "x"
    failed = await laptop("claude-code", json.dumps(settings))
    wanted = ["cumulative", "token", "full path", "/gone/factbus", "PostToolUseFailure: There is no", "600 seconds"]
    assert len(failed) == len(wanted)
    assert all(words in fault for words, fault in zip(wanted, failed, strict=True)), failed


async def test_the_check_says_when_codex_does_not_trust_the_hooks(cli, laptop):
    failed = await laptop("codex", (await cli("connect", "codex")).out)
    assert ["/hooks" in fault for fault in failed] == [True, True]


@pytest.mark.parametrize(("text", "cause"), [('{"env": {},}', "line 1"), ('{"hooks": []}', "wrong type")])
async def test_settings_that_cannot_be_read_are_refused_with_the_cause(laptop, text, cause):
    assert cause in await laptop("claude-code", text)
