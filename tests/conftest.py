"""Fixtures for every test. One that uses `server` runs on both databases, unless it is marked `one_database`."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from factbus.clock import Clock
from factbus.server.logs import configure_logs
from factbus.server.settings import Settings
from factbus.store.engines import postgres_engines, sqlite_engines
from factbus.store.opening import migrating
from tests.support.clock import MovableClock
from tests.support.facts import unavailable
from tests.support.postgres import HOW_TO_GET, PostgresServer, find_postgres, folder_in_memory
from tests.support.servers import Server
from tests.support.statements import share_compiled_statements

pytest_plugins = ["tests.support.cli", "tests.support.console", "tests.support.nats", "tests.support.receiver"]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "one_database(name='sqlite'): run on this database alone")
    config.addinivalue_line("markers", "settings(**changes): start `server` with these settings")
    configure_logs("debug")
    share_compiled_statements()
    gc.set_threshold(20_000, 20, 20)  # as in `factbus serve`


def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests spend part of their time waiting."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_modifyitems(items):
    """Long tests go first, so that none is left to run alone at the end, and so that one worker plays the demo."""
    items.sort(key=lambda item: not (item.get_closest_marker("timeout") or "demo" in item.fixturenames))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the modules and tests again


def pytest_generate_tests(metafunc):
    if "database_kind" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("one_database")
        metafunc.parametrize("database_kind", (only.args or ["sqlite"]) if only else ["sqlite", "postgres"])


@pytest.fixture(scope="session")
def shared():
    """The folder of specifications, vectors and samples that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        unavailable("../shared, with the vectors and samples, is not here")
    return folder


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres():
        unavailable(HOW_TO_GET)
    with PostgresServer(inside=folder_in_memory()) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_template(postgres):
    url = postgres.create_database()
    with migrating(postgres_engines(url), Clock()):
        return url.rpartition("/")[2]


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "factbus.db"
    with migrating(sqlite_engines(path), Clock()):
        return path


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """What the demo printed, and its folder, with some of everything that the product can hold. Work on a copy."""
    folder = tmp_path_factory.mktemp("demo") / "day"
    command = [sys.executable, "-m", "factbus", "demo", "--data", folder, "--exit"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    return SimpleNamespace(printed=ran.stdout, folder=folder)


@pytest.fixture
def database(request, database_kind, tmp_path):
    """An empty, migrated database: a PostgreSQL URL, or None for SQLite in `tmp_path / "data"`."""
    if database_kind == "sqlite":
        (tmp_path / "data").mkdir()
        shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path / "data")
        yield None
        return
    postgres = request.getfixturevalue("postgres")
    url = postgres.create_database(request.getfixturevalue("postgres_template"))
    yield url
    postgres.drop_database(url)


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
async def start_server(database, clock, tmp_path):
    """Starts a server with some settings changed. On PostgreSQL, calling it again adds another beside the first."""
    started = []

    async def start(**changes):
        usual = {"listen": "127.0.0.1:0", "grpc_listen": "off", "allow_endpoint": ("127.0.0.1/32",)}
        settings = Settings(**{"data": tmp_path / "data", "database": database, **usual, **changes})
        started.append(Server(settings, clock))
        return await started[-1].start()

    yield start
    for server in reversed(started):
        await server.close()


@pytest.fixture
async def server(request, start_server):
    marker = request.node.get_closest_marker("settings")
    return await start_server(**(marker.kwargs if marker else {}))


@pytest.fixture
def owner(server):
    return server.owner
