"""An export is cut into parts before it is parsed. Each is read on its own, so that memory does not follow its size."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Raw

from factbus.errors import TooLargeError
from factbus.features.telemetry.otlp.limits import MAX_RESOURCE_BYTES

# A large export must not hold the tenant's head for long. If it fails halfway, the resend adds only the rest.
ITEMS_PER_COMMIT = 512
_LARGE_BYTES = 256 * 1024


class ItemGroup(NamedTuple):
    """Spans, log records or metrics of one resource and scope, each still in the export's encoding."""

    resource: bytes
    scope: bytes
    items: list[bytes | Raw]


class ExportPart(NamedTuple):
    groups: list[ItemGroup]
    is_json: bool

    @property
    def has_large_item(self) -> bool:
        """Whether parsing it could take more than about ten megabytes."""
        return any(max(map(len, (it.resource, it.scope, *it.items))) > _LARGE_BYTES for it in self.groups)


def cut_into_parts(groups: Iterable[ItemGroup], *, max_bytes: int, is_json: bool) -> list[ExportPart]:
    """A part takes items until it has `ITEMS_PER_COMMIT`, or `max_bytes` of them."""
    parts: list[ExportPart] = []
    count, size = ITEMS_PER_COMMIT, 0
    for resource, scope, items in groups:
        if max(len(resource), len(scope)) > MAX_RESOURCE_BYTES:  # Each part parses them again.
            raise TooLargeError(f"A resource or a scope may take {MAX_RESOURCE_BYTES >> 20} MiB.")
        taken: list[bytes | Raw] | None = None
        for item in items:
            if count >= ITEMS_PER_COMMIT or size >= max_bytes:
                parts.append(ExportPart([], is_json))
                count, size, taken = 0, 0, None
            if taken is None:
                parts[-1].groups.append(ItemGroup(resource, scope, taken := []))
            taken.append(item)
            count, size = count + 1, size + len(item)
    return parts
