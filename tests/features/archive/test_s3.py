"""The archive in a bucket, on an S3 server on loopback."""

import asyncio
import io
import os

import boto3
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from factbus.features.archive.marker import WrongArchiveError
from factbus.features.archive.places import FileChangedError, open_place
from tests.features.privacy.test_reach import erase
from tests.support.archive import damage_found, grow_old, rows_in_database
from tests.support.cli import run_cli
from tests.support.facts import an_event

pytestmark = pytest.mark.one_database


@pytest.fixture
def s3(monkeypatch):
    """Its `client` is Amazon's own, and it has the bucket `evidence`."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    server.port = server.get_host_and_port()[1]
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    reach = {"ENDPOINT_URL": f"http://127.0.0.1:{server.port}", "DEFAULT_REGION": "us-east-1"}
    for name, value in {**reach, "ACCESS_KEY_ID": "made-up", "SECRET_ACCESS_KEY": "made-up"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server.client = boto3.Session().client("s3")
    server.client.create_bucket(Bucket="evidence")
    yield server
    server.stop()


def segments(s3):
    keys = [each["Key"] for each in s3.client.list_objects_v2(Bucket="evidence", Prefix="prod/")["Contents"]]
    return {
        key: s3.client.get_object(Bucket="evidence", Key=key)["Body"].read() for key in keys if key.endswith("parquet")
    }


async def test_records_move_to_a_bucket_are_read_and_erased_there_and_outlast_its_outage(s3, start_server, tmp_path):
    with pytest.raises(WrongArchiveError, match="no such bucket"):
        await start_server(archive="s3://missing")
    server = await start_server(archive="s3://evidence/prod")
    tenant = await server.tenant("Acme")
    await server.owner.publish(an_event(id="hers", Actor="kim"), *(an_event() for _ in range(499)))
    await tenant.publish(*(an_event() for _ in range(40)))
    before = await server.owner.events("cost.sampled"), await tenant.events()
    grow_old(server)
    reach = {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": server.owner_token}
    assert (await asyncio.to_thread(run_cli, "archive", "run", "--json", env=reach)).json["moved"] > 540
    status = await asyncio.to_thread(run_cli, "archive", "status", env=reach)
    assert (status.code, "s3://evidence/prod" in status.out, "0 due" in status.out) == (0, True, True)
    assert await rows_in_database(server) <= 32
    assert (await server.owner.events("cost.sampled"), await tenant.events()) == before

    keys = list(segments(s3))
    assert [key.split("/")[1] for key in keys] == ["+Acme", "default"]
    await erase(server, "kim", vacuum=False)
    assert list(segments(s3)) == keys
    assert "kim" not in str(pq.read_table(io.BytesIO(segments(s3)[keys[1]])).to_pylist())
    assert await server.owner.events("cost.sampled") == before[0][1:]

    s3.stop()
    assert (await server.owner.get("/v1/events")).status_code == 503
    await server.owner.publish(an_event())
    back = ThreadedMotoServer("127.0.0.1", s3.port, verbose=False)
    back.start()
    s3.stop = back.stop
    assert await damage_found(server) == []
    s3.client.delete_object(Bucket="evidence", Key=keys[1])
    assert await damage_found(server)


@pytest.mark.parametrize("kind", ["bucket", "folder"])
async def test_a_file_is_replaced_only_by_whoever_has_seen_it(request, kind, tmp_path):
    place = open_place("s3://evidence/race" if kind == "bucket" and request.getfixturevalue("s3") else str(tmp_path))
    first = await place.write("a/file", b"first", replacing=None)
    second = await place.write("a/file", b"second", replacing=first)
    for stale in (None, first):
        with pytest.raises(FileChangedError):
            await place.write("a/file", b"third", replacing=stale)
    with pytest.raises(FileChangedError):
        await place.read("a/file", slice(0, 2), version=first)
    assert await place.read("a/file", slice(-100, None)) == (b"second", second, 6)
    assert await place.sizes("a") == {"a/file": 6}
