"""A tenant's own event types. A version, once registered, is never changed or removed."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec import Meta, Struct

from factbus.access.principal import Principal
from factbus.api.bodies import Body
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.canonical import canonical
from factbus.events.catalog import CUSTOM_PREFIX
from factbus.events.schemas import Schema, json_schemas, protected_fields
from factbus.events.submission import Submission, UnsupportedVersionError, parse_version, version_text
from factbus.intake.compatibility import breaking_changes
from factbus.intake.tables import schemas
from factbus.intake.tenant_schema import TenantSchema
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

MAX_VERSIONS = 1000

_TYPE = re.compile(r"custom(?:\.[a-z0-9][a-z0-9_-]*)+")
_MAX_TYPE_LENGTH = 100


class NewSchema(Body, frozen=True, kw_only=True):
    type: Annotated[str, Meta(examples=["custom.invoice.sent"])]
    version: Annotated[str, Meta(examples=["1.0.0"])] = "1.0.0"
    schema: dict[str, Any]


class RegisteredSchema(Struct, kw_only=True):
    type: str
    version: str
    created_at: datetime | None  # None for a built-in type
    protected_fields: dict[str, str]
    schema: dict[str, Any]


class IncompatibleSchemaError(ConflictError):
    code = "incompatible_schema"


class Versions:
    """Every version of one type, oldest first."""

    def __init__(self, documents: dict[str, Schema]) -> None:
        in_order = sorted(documents, key=lambda version: parse_version(version, "version"))
        self.schemas = {version: _compiled(canonical(documents[version])) for version in in_order}
        self.newest = in_order[-1]
        # Not the newest: a new major version must not change what the events of an old producer mean.
        self.default = self.in_major(in_order[0])[-1]

    def in_major(self, version: str) -> list[str]:
        return [known for known in self.schemas if _major(known) == _major(version)]

    def check(self, submission: Submission) -> tuple[str, Schema]:
        names, version = submission.names, submission.payload_version or self.default
        if (schema := self.schemas.get(version)) is None:
            hint = "Register that version with `factbus schemas add`."
            raise UnsupportedVersionError(submission.type, version, field=names.payload_version, hint=hint)
        if problem := schema.problem(submission.payload, names.payload):
            problem.hint = f"It was held to version {version} of {submission.type}."
            if len(self.schemas) > 1:
                problem.hint += f" Name another in {names.payload_version}."
            raise problem
        return version, schema.flat


def tenant_schemas(tx: Transaction, tenant: Tenant) -> dict[str, dict[str, Schema]]:
    """Each of the tenant's schemas, by type and version."""
    found: dict[str, dict[str, Schema]] = {}
    for row in tx.rows(sa.select(schemas).filter_by(tenant_id=tenant.id)):
        found.setdefault(row.type, {})[row.version] = row.document
    return found


class Schemas:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._revision = -1
        self._loaded: dict[int, dict[str, Versions]] = {}

    async def custom_types(self, tenant: Tenant) -> dict[str, Versions]:
        if (revision := await self._store.revision()) != self._revision:
            self._revision, self._loaded = revision, {}
        loaded = self._loaded  # if the revision moves during the read, what was read goes with the old dict
        if tenant.id not in loaded:
            loaded[tenant.id] = await self._store.read(
                lambda tx: {type: Versions(documents) for type, documents in tenant_schemas(tx, tenant).items()}
            )
        return loaded[tenant.id]

    async def register(self, principal: Principal, wanted: NewSchema) -> RegisteredSchema:
        """Add a version. Adding the same one again changes nothing."""
        principal.require("schemas:write")
        if len(wanted.type) > _MAX_TYPE_LENGTH or not _TYPE.fullmatch(wanted.type):
            raise InvalidError(
                f"A type starts with {CUSTOM_PREFIX!r}, and is at most {_MAX_TYPE_LENGTH} lower-case letters, digits, "
                "dots, dashes and underscores.",
                field="type",
                hint="Write, say, custom.invoice.sent.",
            )
        version, schema = version_text(wanted.version, "version"), TenantSchema(wanted.schema)
        return await self._ledger.change(
            principal.tenant, lambda change: self._add(change, wanted.type, version, schema), by=principal.id
        )

    async def list(self, principal: Principal, page: PageRequest) -> Page[RegisteredSchema]:
        principal.require("schemas:read")
        query = sa.select(schemas).filter_by(tenant_id=principal.tenant.id)
        return await self._store.read(lambda tx: read_page(tx, query, page, by=schemas.c.number, build=_registered))

    async def get(self, principal: Principal, type: str, version: str | None) -> RegisteredSchema:
        """One version of a type, by default the newest. Built-in types have version 1.0.0."""
        principal.require("schemas:read")
        version = version and version_text(version, "version")
        if (built_in := json_schemas().get(type)) and version in (None, "1.0.0"):
            fields = protected_fields(built_in)
            return RegisteredSchema(
                type=type, version="1.0.0", created_at=None, protected_fields=fields, schema=built_in
            )
        versions = (await self.custom_types(principal.tenant)).get(type)
        if versions is None or (found := version or versions.newest) not in versions.schemas:
            raise NotFoundError("There is no such schema.", hint="See `factbus schemas list`.")
        return await self._store.read(lambda tx: _find(tx, principal.tenant, type, found))

    def _add(self, change: Change, type: str, version: str, schema: TenantSchema) -> RegisteredSchema:
        tx, tenant = change.tx, change.tenant
        known = tenant_schemas(tx, tenant)
        if version in known.get(type, ()):
            if canonical(known[type][version]) != canonical(schema.document):
                hint = "Register the change under a higher version."
                raise ConflictError(f"{type} {version} exists, and differs.", code="version_exists", hint=hint)
            return _find(tx, tenant, type, version)
        if (count := sum(map(len, known.values()))) >= MAX_VERSIONS:
            raise ConflictError(f"A tenant may register {MAX_VERSIONS:,} versions in all.", code="too_many_schemas")
        if type in known:
            _check_successor(Versions(known[type]), version, schema)
        row = {"type": type, "version": version, "document": schema.document, "created_at": change.now}
        tx.execute(sa.insert(schemas).values(tenant_id=tenant.id, number=count + 1, **row))
        change.record_admin("schema.registered", type, version=version)
        self._store.revise(tx)
        return _find(tx, tenant, type, version)


def _check_successor(versions: Versions, version: str, schema: TenantSchema) -> None:
    latest = (versions.in_major(version) or [versions.newest])[-1]
    if parse_version(version, "version") < parse_version(latest, "version"):
        raise ConflictError(f"Version {latest} exists.", code="version_too_low", field="version", hint="Go higher.")
    if _major(version) == _major(latest) and (
        changes := [*breaking_changes(versions.schemas[latest].flat, schema.flat)]
    ):
        raise IncompatibleSchemaError(
            f"Version {version} breaks {latest}: {'; '.join(changes[:10])}.",
            field="schema",
            hint=f"Add only optional fields, or register it as {_major(versions.newest) + 1}.0.0.",
        )


def _major(version: str) -> int:
    return parse_version(version, "version")[0]


@lru_cache(maxsize=MAX_VERSIONS)
def _compiled(document: bytes) -> TenantSchema:
    return TenantSchema(msgspec.json.decode(document))


def _find(tx: Transaction, tenant: Tenant, type: str, version: str) -> RegisteredSchema:
    [row] = tx.rows(sa.select(schemas).filter_by(tenant_id=tenant.id, type=type, version=version))
    return _registered(row)


def _registered(row: Row) -> RegisteredSchema:
    fields = protected_fields(_compiled(canonical(row.document)).flat)
    return RegisteredSchema(
        type=row.type, version=row.version, created_at=row.created_at, protected_fields=fields, schema=row.document
    )
