import ssl

import httpx
import pytest
import trustme

from factbus.cli import serve
from factbus.intake.body_limiter import BodyLimiter
from tests.support.cli import run_cli
from tests.support.facts import an_event


@pytest.fixture
def settings_from(monkeypatch):
    """The settings that `factbus serve` would run with."""
    seen = []

    def note(settings, json):
        seen.append(settings)

    monkeypatch.setattr(serve, "_run", note)
    monkeypatch.setattr(serve, "configure_logs", lambda level: None)

    def parse(*arguments, env=None):
        ran = run_cli("serve", *arguments, env=env)
        assert ran.code == 0, ran.err
        return seen.pop()

    return parse


def test_a_flag_beats_the_environment_which_beats_the_file(settings_from, tmp_path):
    file = tmp_path / "factbus.toml"
    file.write_text('listen = "a:1"\ngrpc_listen = "a:2"\nretain = "1d"\nallow-endpoint = ["10.0.0.0/8", "::1"]\n')
    env = {"FACTBUS_CONFIG": file, "FACTBUS_LISTEN": "b:1", "FACTBUS_GRPC_LISTEN": "b:2", "FACTBUS_TOKEN": "unrelated"}
    settings = settings_from("--listen", "c:1", env=env)
    assert (settings.listen, settings.grpc_listen, settings.retain) == ("c:1", "b:2", "1d")
    assert list(map(str, settings.allowed_networks)) == ["10.0.0.0/8", "::1/128"]


def test_delays_may_be_an_array_in_the_file(settings_from, tmp_path):
    (tmp_path / "factbus.toml").write_text('retry_delays = [2, "500ms", "1h30m"]')
    ladder = settings_from("--config", tmp_path / "factbus.toml").retry_ladder
    assert [delay.total_seconds() for delay in ladder] == [2, 0.5, 5400]


def test_a_repeatable_option_takes_several_values(settings_from):
    flags = settings_from("--allow-endpoint", "10.0.0.0/8", "--allow-endpoint", "127.0.0.1")
    variable = settings_from(env={"FACTBUS_ALLOW_ENDPOINT": "10.0.0.0/8,127.0.0.1"})
    assert len(flags.allowed_networks) == 2
    assert flags.allowed_networks == variable.allowed_networks


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--listen", "4318"),
        ("--retain", "30"),
        ("--allow-endpoint", "lan"),
        ("--tls-cert", "x"),
        ("--rate-limit", "0"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_created(option, value, tmp_path):
    ran = run_cli("serve", "--data", tmp_path / "data", option, value)
    assert (ran.code, option in ran.err, (tmp_path / "data").exists()) == (2, True, False)


def test_a_misspelt_key_in_the_file_is_named(tmp_path):
    (tmp_path / "factbus.toml").write_text('lisen = "a:1"')
    ran = run_cli("serve", "--config", tmp_path / "factbus.toml", "--listen", "refused anyway")
    assert (ran.code, "lisen" in ran.err) == (2, True)


@pytest.mark.one_database
async def test_the_api_is_served_over_tls(start_server, tmp_path):
    authority, trusted = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    server = await start_server(tls_cert=pem, tls_key=pem)
    async with httpx.AsyncClient(verify=trusted) as client:
        assert server.url.startswith("https://")
        assert (await client.get(f"{server.url}/readyz")).json()["status"] == "ok"


@pytest.mark.one_database
async def test_past_its_memory_budget_the_server_asks_callers_to_come_back(server):
    server.services.body_limiter = BodyLimiter(2000)
    refused = await server.owner.post("/v1/events", json=[an_event() for _ in range(20)])
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    for _ in range(20):
        await server.owner.publish(an_event())


@pytest.mark.one_database
@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/openapi.json", "/asyncapi/asyncapi.yaml"])
async def test_health_and_the_documents_need_no_token(server, path):
    assert (await server.using(None).get(path)).status_code == 200


def test_a_password_with_an_unescaped_at_sign_is_not_repeated(tmp_path):
    ran = run_cli("serve", "--data", tmp_path, "--database", "postgresql://factbus:open@sesame@127.0.0.1/factbus")
    assert ran.code != 0
    assert "%40" in ran.err
    assert "sesame" not in ran.out + ran.err
