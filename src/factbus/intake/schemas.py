"""A tenant's own event types, as admission uses them. A registered version is never changed or removed."""

import asyncio
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa

from factbus.errors import InvalidError
from factbus.events.canonical import canonical
from factbus.events.schemas import Schema
from factbus.events.submission import Submission, UnsupportedVersionError, parse_version
from factbus.intake.schema_process import CostlyCheckError, problem_in_child
from factbus.intake.tables import schemas
from factbus.intake.tenant_schema import TenantSchema
from factbus.ledger.tenants import Tenant
from factbus.store.sharing import current_tenant
from factbus.store.store import Store
from factbus.store.transaction import Transaction

MAX_VERSIONS = 1000


class Versions:
    """Every version of one type, oldest first."""

    def __init__(self, documents: dict[str, Schema]) -> None:
        in_order = sorted(documents, key=lambda version: parse_version(version, "version"))
        self.schemas = {version: compiled_schema(canonical(documents[version])) for version in in_order}
        self.newest = in_order[-1]
        # Not the newest: a new major version must not change what the events of an old producer mean.
        self.default = self.nearest(in_order[0])

    def nearest(self, version: str) -> str:
        """The newest that has the same major version, or else the newest of all."""
        return next((known for known in reversed(self.schemas) if major_of(known) == major_of(version)), self.newest)

    def check(self, submission: Submission) -> tuple[str, Schema]:
        names, version = submission.names, submission.payload_version or self.default
        if (schema := self.schemas.get(version)) is None:
            hint = "Register that version with `factbus schemas add`."
            raise UnsupportedVersionError(submission.type, version, field=names.payload_version, hint=hint)
        if problem := _problem(schema, submission.payload, names.payload):
            problem.hint = f"It was held to version {version} of {submission.type}."
            if len(self.schemas) > 1:
                problem.hint += f" Name another in {names.payload_version}."
            raise problem
        return version, schema.flat


def _problem(schema: TenantSchema, payload: Any, path: str) -> InvalidError | None:
    if not schema.could_be_slow(len(msgspec.json.encode(payload))):
        return schema.problem(payload, path)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return problem_in_child(current_tenant.get(), schema.document, payload, path)
    raise CostlyCheckError


def tenant_schemas(tx: Transaction, tenant: Tenant, type: str | None = None) -> dict[str, dict[str, Schema]]:
    """The tenant's schemas, or those of one type, by type and version."""
    found: dict[str, dict[str, Schema]] = {}
    for row in tx.rows(sa.select(schemas).filter_by(tenant_id=tenant.id, **({"type": type} if type else {}))):
        found.setdefault(row.type, {})[row.version] = row.document
    return found


class SchemaCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded: dict[int, tuple[int, dict[str, Versions]]] = {}

    async def custom_types(self, tenant: Tenant) -> dict[str, Versions]:
        revision, loaded = await self._store.revision(tenant.id), self._loaded.get(tenant.id)
        if loaded is None or loaded[0] != revision:
            types = await self._store.read(
                lambda tx: {type: Versions(documents) for type, documents in tenant_schemas(tx, tenant).items()}
            )
            loaded = self._loaded[tenant.id] = revision, types
        return loaded[1]


def major_of(version: str) -> int:
    return parse_version(version, "version")[0]


@lru_cache(maxsize=MAX_VERSIONS)
def compiled_schema(document: bytes) -> TenantSchema:
    return TenantSchema(msgspec.json.decode(document), lazily=True)
