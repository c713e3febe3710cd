import asyncio
import sqlite3
import stat
import threading
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from cryptography.exceptions import InvalidTag

from factbus.clock import Clock
from factbus.errors import InvalidError
from factbus.store.columns import metadata
from factbus.store.engines import sqlite_engines
from factbus.store.files import FolderInUseError
from factbus.store.key_file import KeyFile
from factbus.store.migrations import SchemaTooNewError, migrate
from factbus.store.opening import open_store
from factbus.store.tables import duties
from factbus.store.transaction import Transaction
from factbus.store.vault import MasterKeyError, Vault
from tests.support.facts import an_event


@pytest.fixture
async def store(database, tmp_path):
    async with open_store(tmp_path / "data", database=database) as store:
        yield store


def add(name):
    return lambda tx: tx.insert_rows(duties, [(name, None, 0)])


async def names(store):
    return sorted(await store.read(lambda tx: tx.scalars(sa.select(duties.c.name))))


async def test_the_migrations_make_exactly_the_tables_that_the_code_describes(server):
    def differences(tx):
        return compare_metadata(MigrationContext.configure(tx.connection), metadata)

    assert await server.services.store.read(differences) == []


async def test_a_failing_job_takes_nothing_with_it(store):
    def fail(tx):
        add("lost")(tx)
        tx.after_commit(lambda: pytest.fail("this never committed"))
        raise LookupError

    busy = threading.Event()  # holds the writer, so that the three jobs behind it form one group
    jobs = [asyncio.create_task(store.write(work)) for work in (lambda tx: busy.wait(), add("a"), fail, add("b"))]
    await asyncio.sleep(0)
    busy.set()
    outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    assert isinstance(outcomes[2], LookupError)
    assert await names(store) == ["a", "b"]


async def test_a_refused_block_is_undone_with_the_blocks_inside_it(store):
    def work(tx):
        add("before")(tx)
        with suppress(InvalidError), tx.savepoint():
            add("outer")(tx)
            with tx.savepoint():
                add("inner")(tx)
            raise InvalidError("No.")

    await store.write(work)
    assert await names(store) == ["before"]


@pytest.mark.parametrize("count", [0, 1, 3, 627])
async def test_any_number_of_rows_goes_in_at_once(store, count):
    await store.write(lambda tx: tx.insert_rows(duties, [(f"{number:04}", None, number) for number in range(count)]))
    assert await names(store) == [f"{number:04}" for number in range(count)]


async def test_a_value_that_no_column_can_hold_is_the_callers_mistake(store):
    with pytest.raises(InvalidError):
        await store.write(lambda tx: tx.execute(sa.insert(duties).values(name="x", fence=2**70)))


async def test_commits_wait_for_the_disk(store):
    setting = "SHOW synchronous_commit" if store.is_shared else "PRAGMA synchronous"
    assert await store.write(lambda tx: tx.scalar(sa.text(setting))) == ("on" if store.is_shared else 2)


async def test_the_data_folder_and_its_secrets_are_private(server):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (server.data, *server.data.iterdir())}
    assert (modes["data"], modes["master.key"], modes["owner.token"]) == (0o700, 0o600, 0o600)


@pytest.mark.one_database
async def test_a_second_server_refuses_a_sqlite_folder_that_is_in_use(server, start_server):
    with pytest.raises(FolderInUseError):
        await start_server()
    await server.owner.publish(an_event())


async def test_a_wrong_or_missing_master_key_stops_the_start(server, start_server, tmp_path):
    await server.stop()
    with pytest.raises(MasterKeyError, match="no master key"):
        await start_server(key_file=tmp_path / "other.key")
    KeyFile(tmp_path / "other.key").read_or_create()
    with pytest.raises(MasterKeyError, match="not this database's"):
        await start_server(key_file=tmp_path / "other.key")


async def test_a_server_older_than_the_schema_refuses_to_start(server):
    await server.services.store.write(lambda tx: tx.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(SchemaTooNewError, match="9999"):
        await server.restart()


async def test_a_sqlite_file_is_backed_up_before_it_is_migrated(tmp_path):
    engines = sqlite_engines(tmp_path / "factbus.db")
    with engines.writing.begin() as connection:
        migrate(tx := Transaction(connection, Clock()), to="0001")
        add("kept")(tx)
    engines.writing.dispose()
    async with open_store(tmp_path) as store:
        assert await names(store) == ["kept"]
    with closing(sqlite3.connect(tmp_path / "factbus.schema-0001.backup")) as backup:
        assert backup.execute("SELECT version_num, name FROM alembic_version, duties").fetchall() == [("0001", "kept")]


def test_a_secret_opens_only_for_the_purpose_it_was_stored_for():
    vault = Vault(bytes(32))
    stored = vault.encrypt(b"whsec_x", purpose="subscription/1")
    assert b"whsec_x" not in stored
    assert vault.decrypt(stored, purpose="subscription/1") == b"whsec_x"
    with pytest.raises(InvalidTag):
        vault.decrypt(stored, purpose="subscription/2")


async def test_a_new_key_file_gets_its_folder(tmp_path):
    async with open_store(tmp_path / "data", key_file=tmp_path / "keys" / "master.key"):
        assert stat.S_IMODE((tmp_path / "keys").stat().st_mode) == 0o700
