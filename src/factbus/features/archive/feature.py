"""The archive on the server. Without `--archive`, it imports neither the Parquet library nor the S3 one."""

from factbus.features.archive import service
from factbus.features.archive.marker import WrongArchiveError
from factbus.features.privacy.archived import ArchiveCleanup
from factbus.ledger.archived.segments import place_in_use
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    known_place = await services.store.read(place_in_use)
    if services.settings.archive:
        from factbus.features.archive.starting import start_archive

        await start_archive(services, services.settings.archive, known_place)
    elif known_place:
        raise WrongArchiveError(
            f"This database's older records are in the archive at {known_place}, and it cannot be served without them.",
            field="archive",
            hint="Add --archive with that place, or with the place to which its files have been moved.",
        )
    else:
        services.provide(ArchiveCleanup())


FEATURE = Feature(services=[service], start=start)
