"""A resource that was read or written, without who did it or when."""

from typing import Literal, NamedTuple

AccessMode = Literal["read", "write", "readwrite", "unknown"]


class ResourceAccess(NamedTuple):
    resource_kind: str
    resource: str
    mode: AccessMode
