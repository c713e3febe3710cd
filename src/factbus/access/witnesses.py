"""The witnesses that `serve --witness` names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from factbus.access.addresses import parse_url
from factbus.errors import InvalidError
from factbus.proofs.cosignatures import WitnessKey
from factbus.proofs.witness_protocol import ADD_CHECKPOINT

_OPTION = re.compile(r"(?:([^\s=/]+)\s*=\s*)?(https?://[^\s=?#@]+)\s*=\s*(\S+)")


@dataclass(frozen=True)
class WitnessAddress:
    """Without `tenants`, it witnesses every tenant's log."""

    url: str
    key: WitnessKey
    tenants: frozenset[str]

    def witnesses(self, tenant: str) -> bool:
        return not self.tenants or tenant in self.tenants


def parse_witnesses(options: Iterable[str]) -> list[WitnessAddress]:
    found: dict[bytes, WitnessAddress] = {}
    for option in options:
        if not (match := _OPTION.fullmatch(option.strip())):
            raise _wrong("is not URL=VKEY or TENANT=URL=VKEY.", "Write, say, https://w.example=NAME+ID+KEY.")
        url = match[2].rstrip("/").removesuffix(ADD_CHECKPOINT)
        try:
            parse_url(url)
            key = WitnessKey.parse(match[3])
        except InvalidError as error:
            raise _wrong(f"is wrong. {error.message}", error.hint) from None
        address = WitnessAddress(url, key, frozenset(filter(None, (match[1] or "").split(","))))
        if found.setdefault(key.public_key, address) != address:
            raise _wrong("gives one key twice.", "Name each witness once, as in acme,globex=URL=VKEY.")
    return list(found.values())


def _wrong(problem: str, hint: str | None) -> InvalidError:
    return InvalidError(f"--witness {problem}", field="witness", hint=hint)
