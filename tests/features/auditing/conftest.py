import pytest

from factbus.proofs.notes import VerifierKey
from factbus.proofs.verifier import verify_export
from tests.support.facts import an_event


class Auditor:
    """Pins the log's key at the start, as an auditor would."""

    def __init__(self, server, key, folder):
        self.server = server
        self.key = key
        self.folder = folder

    async def publish(self, count):
        return await self.server.owner.publish(*(an_event() for _ in range(count)))

    async def keep_checkpoint(self, name="kept"):
        (self.folder / name).write_bytes(
            (await self.server.owner.get("/v1/ledger/checkpoint")).raise_for_status().content
        )
        return self.folder / name

    async def export(self, caller=None, **query):
        answer = await (caller or self.server.owner).get("/v1/ledger/export", params=query)
        assert answer.is_success, answer.text
        (self.folder / "export.zip").write_bytes(answer.content)
        return self.folder / "export.zip"

    async def verified(self, caller=None, **query):
        """What an export holds, given that it is valid."""
        report = verify_export(await self.export(caller, **query), [VerifierKey.parse(self.key)])
        assert report.verdict == "valid", report
        return report.contents


@pytest.fixture
async def auditor(server, tmp_path):
    return Auditor(server, (await server.owner.ok("GET", "/v1/ledger/key"))["verifier_key"], tmp_path)
