"""Servers with an archive, and its files as any reader of Parquet sees them."""

from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import sqlalchemy as sa

from factbus.ledger.tables import records


def grow_old(server, days=31):
    """Set the clock on. No sleeper wakes, so nothing is archived until the test asks."""
    server.clock.shift += timedelta(days=days)


async def run_archive(server):
    """Returns how many records were moved."""
    answer = await server.owner.ok("POST", "/v1/archive/run")
    assert not answer["has_more"]
    return answer["moved"]


async def archive_all(server):
    """Views have had a month to fold the records in, as they would have."""
    await server.services.views.catch_up(await server.services.ledger.tenant("default"), seconds=None)
    grow_old(server)
    return await run_archive(server)


async def archive_status(server):
    """The first tenant's."""
    return (await server.owner.ok("GET", "/v1/archive"))["logs"][0]


def segment_files(folder):
    return sorted(Path(folder).rglob("*.parquet"))


def rows_in(folder):
    return [row for file in segment_files(folder) for row in pq.ParquetFile(file).read().to_pylist()]


async def rows_in_database(server, type="cost.sampled"):
    query = sa.select(sa.func.count()).where(records.c.type == type)
    return await server.services.store.read(lambda tx: tx.scalar(query))


async def damage_found(server):
    return (await server.owner.ok("POST", "/v1/ledger/check"))["damaged"]
