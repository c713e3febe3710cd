"""Telling this database's archive from any other place: an empty mount point, a private folder, another's bucket."""

import secrets
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from factbus.errors import ConflictError
from factbus.features.archive.places import FileChangedError, Place, PlaceError
from factbus.ledger.archived.segments import place_in_use
from factbus.ledger.archived.tables import archive_places
from factbus.proofs.segments.layout import FORMAT_VERSION, MARKER_FILE, Marker
from factbus.store.store import Store
from factbus.store.transaction import Transaction

_MAX_MARKER_BYTES = 4096


class WrongArchiveError(ConflictError):
    code = "wrong_archive"


class ForeignPlaceError(PlaceError):
    """It is another installation's archive."""


async def confirm_place(store: Store, place: Place) -> str:
    """Raise `PlaceError` unless the place is this database's archive, or can become it. Returns the archive's id."""
    marker = await _read_marker(place)
    if marker is None and not await store.read(place_in_use):
        new = Marker(FORMAT_VERSION, store.installation_id, secrets.token_hex(8))
        with suppress(FileChangedError):
            await place.write(MARKER_FILE, msgspec.json.encode(new), replacing=None)
        marker = await _read_marker(place)
    if marker is None:
        raise PlaceError(f"{place.name} has no {MARKER_FILE}, so it is not mounted or is not the archive.")
    if marker.installation != store.installation_id:
        raise ForeignPlaceError(f"{place.name} is the archive of another installation.")

    def remember(tx: Transaction) -> None:
        tx.lock("archive")
        if place_in_use(tx):
            require_id(tx, place, marker.id)
        tx.execute(sa.delete(archive_places))
        tx.execute(sa.insert(archive_places).values(id=marker.id, place=place.name))

    if await store.read(lambda tx: tx.row(sa.select(archive_places).filter_by(id=marker.id, place=place.name))) is None:
        await store.write(remember)
    return marker.id


def require_id(tx: Transaction, place: Place, id: str) -> None:
    """Servers that each had a folder of their own would scatter the segments."""
    tx.lock("archive")
    if tx.scalar(sa.select(archive_places.c.id)) != id:
        raise PlaceError(f"{place.name} is not the archive that this database uses. Every server needs the same one.")


async def _read_marker(place: Place) -> Marker | None:
    try:
        return msgspec.json.decode((await place.read(MARKER_FILE, slice(0, _MAX_MARKER_BYTES))).content, type=Marker)
    except FileNotFoundError:
        return None
    except ValueError:
        raise PlaceError(f"{place.name} has a damaged {MARKER_FILE}. Put it back from a copy.") from None
