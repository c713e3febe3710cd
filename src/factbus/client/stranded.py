"""Default spools, of which each token has one, and taking over those that a replaced token left behind."""

from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path

import platformdirs

from factbus.client.http import Http
from factbus.client.modes import Async
from factbus.client.sending import BATCH_EVENTS
from factbus.client.spool import Spool, SpoolError

_ASKED_AT_ONCE = 100


def default_spool(token: str, folder: str) -> Spool:
    """One for each token, since whoever opens a spool sends all of it under their own."""
    return Spool(platformdirs.user_state_path("factbus") / folder / f"{sha256(token.encode()).hexdigest()[:16]}.db")


def other_backlogs(own: Spool) -> dict[str, Path]:
    """The default spools beside this one in which events wait, by their token's fingerprint."""
    found = {}
    for path in sorted(own.path.parent.glob("[0-9a-f]" * 16 + ".db")):
        with suppress(SpoolError), closing(Spool(path)) as other:
            if path != own.path and other.span():
                found[path.stem] = path
    return found


async def take_over(own: Spool, others: dict[str, Path], http: Http[Async]) -> None:
    """Move in the events of those tokens that, as the server says, belong to this one's tenant and agent."""
    names = list(others)
    for start in range(0, len(names), _ASKED_AT_ONCE):
        asked = {"fingerprints": names[start : start + _ASKED_AT_ONCE]}
        for name in (await http.post("/v1/tokens/predecessors", asked, repeatable=True))["fingerprints"]:
            with closing(Spool(others[name])) as other:
                # A crash between the two steps sends an event twice, and its id makes that harmless.
                while events := other.oldest(BATCH_EVENTS):
                    own.add(events.values())
                    other.settle(list(events), {})
