"""Asking one witness to cosign one checkpoint, by c2sp.org/tlog-witness."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

import httpx
import msgspec
import structlog

from factbus.access.addresses import parse_url
from factbus.access.egress import Egress
from factbus.access.witnesses import WitnessAddress
from factbus.errors import InvalidError
from factbus.features.witnessing.problems import WitnessProblem
from factbus.ledger.signing.checkpoints import Signed
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.notes import MAX_NOTE_CHARACTERS, Note
from factbus.proofs.witness_protocol import ADD_CHECKPOINT, ADD_HANDOVERS, AddCheckpoint, read_size

ANSWER_SECONDS = 10

log = structlog.get_logger()


class NotCosignedError(Exception):
    """`size` is what the witness says that it has cosigned, if it is ahead of the checkpoint."""

    def __init__(self, problem: WitnessProblem, size: int = 0) -> None:
        self.problem = problem
        self.size = size


class WitnessClient:
    """The operator named the address, so the guard on tenants' addresses does not apply."""

    def __init__(self, address: WitnessAddress, egress: Egress) -> None:
        self.address = address
        proxy = None
        if egress.proxy and egress.is_proxied(parse_url(address.url)):
            proxy = httpx.Proxy(egress.proxy, ssl_context=egress.tls if egress.proxy.startswith("https:") else None)
        headers = {"User-Agent": "factbus", "Accept-Encoding": "identity"}
        self.http = httpx.AsyncClient(verify=egress.tls, proxy=proxy, headers=headers, timeout=None, trust_env=False)

    async def cosign(self, signed: Signed, old_size: int, prove: Callable[[int], Awaitable[list[bytes]]]) -> Checkpoint:
        """The checkpoint with this witness's line. `old_size` is a guess, which the witness may correct."""
        checkpoint, handovers = signed.checkpoint, signed.keyring.handovers
        for _ in range(4):
            request = AddCheckpoint(old_size, await prove(old_size), checkpoint.note)
            status, body = await self._post(ADD_CHECKPOINT, bytes(request))
            size = read_size(body) if status == 409 else None
            if status == 200:
                return self._with_cosignature(checkpoint, body)
            if status == 403 and handovers:
                await self._post(ADD_HANDOVERS, msgspec.json.encode(handovers))  # Other witnesses answer 404.
                handovers = []
            elif size is None or size == old_size:
                raise NotCosignedError(_problem(status, request, checkpoint))
            elif size > checkpoint.size:
                raise NotCosignedError(WitnessProblem.ROLLED_BACK, size)
            else:
                old_size = size
        raise NotCosignedError(WitnessProblem.FAILING)

    def _with_cosignature(self, checkpoint: Checkpoint, lines: bytes) -> Checkpoint:
        note = checkpoint.note
        try:
            cosignature = self.address.key.cosignature_in(Note.parse(f"{note}{lines.decode(errors='replace')}"))
        except InvalidError:
            cosignature = None
        if not cosignature:
            raise NotCosignedError(WitnessProblem.BAD_COSIGNATURE)
        return replace(checkpoint, note=Note(note.text, (*note.signatures, cosignature.line)))

    async def _post(self, path: str, content: bytes) -> tuple[int, bytes]:
        body = b""
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self.http.stream("POST", self.address.url + path, content=content) as response,
            ):
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > MAX_NOTE_CHARACTERS:
                        raise NotCosignedError(WitnessProblem.FAILING)
        except (httpx.HTTPError, OSError) as error:
            log.debug("witness_unreachable", witness=self.address.key.name, reason=repr(error))
            raise NotCosignedError(WitnessProblem.UNREACHABLE) from None
        return response.status_code, body


def _problem(status: int, request: AddCheckpoint, checkpoint: Checkpoint) -> WitnessProblem:
    if status == 422 or (status == 409 and request.old_size == checkpoint.size):
        return WitnessProblem.FORKED
    if status == 404:
        return WitnessProblem.RESTORED if checkpoint.origin.epoch > 1 else WitnessProblem.UNKNOWN_LOG
    return WitnessProblem.UNKNOWN_KEY if status == 403 else WitnessProblem.FAILING
