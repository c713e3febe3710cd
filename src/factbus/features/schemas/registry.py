"""Registering and reading a tenant's own event types."""

import asyncio
import re
from typing import Any

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.canonical import canonical
from factbus.events.catalog import CUSTOM_PREFIX
from factbus.events.schemas import json_schemas, protected_fields
from factbus.events.submission import parse_version, version_text
from factbus.features.schemas import api
from factbus.features.schemas.api import RegisteredSchema
from factbus.features.schemas.compatibility import breaking_changes
from factbus.intake.schema_process import problem_in_child
from factbus.intake.schemas import MAX_VERSIONS, Versions, compiled_schema, major_of, tenant_schemas
from factbus.intake.tables import schemas
from factbus.intake.tenant_schema import TenantSchema
from factbus.ledger.change import Change
from factbus.operations.handlers import reads, serves
from factbus.server.services import Services
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

_TYPE = re.compile(r"custom(?:\.[a-z0-9][a-z0-9_-]*)+")
_MAX_TYPE_LENGTH = 100


@serves(api.REGISTER)
async def register_schema(services: Services, principal: Principal, wanted: api.NewSchema) -> RegisteredSchema:
    """Register a version of a `custom.*` type. A change that breaks compatibility needs a new major version."""
    if len(wanted.type) > _MAX_TYPE_LENGTH or not _TYPE.fullmatch(wanted.type):
        raise InvalidError(
            f"A type starts with {CUSTOM_PREFIX!r}, and is at most {_MAX_TYPE_LENGTH} lower-case letters, digits, "
            "dots, dashes and underscores.",
            field="type",
            hint="Write, say, custom.invoice.sent.",
        )
    version, schema = version_text(wanted.version, "version"), await _checked(principal, wanted.schema)

    def register(change: Change) -> RegisteredSchema:
        if _add_if_new(change, wanted.type, version, schema):
            services.store.revise(change.tx, change.tenant.id)
        added = sa.select(schemas).filter_by(tenant_id=principal.tenant.id, type=wanted.type, version=version)
        return _registered(change.tx.rows(added)[0])

    return await services.ledger.change(principal.tenant, register, by=principal.id)


@reads(api.LIST)
def list_schemas(tx: Transaction, principal: Principal, page: PageRequest) -> Page[RegisteredSchema]:
    """Every version of the tenant's own types."""
    query = sa.select(schemas).filter_by(tenant_id=principal.tenant.id)
    return read_page(tx, query, page, by=schemas.c.number, build=_registered)


@reads(api.GET)
def get_schema(tx: Transaction, principal: Principal, type: str, query: api.SchemaQuery) -> RegisteredSchema:
    """The schema of a tenant's or built-in type, by default its newest version."""
    version = query.version and version_text(query.version, "version")
    if (built_in := json_schemas().get(type)) and version in (None, "1.0.0"):
        fields = protected_fields(built_in)
        return RegisteredSchema(type=type, version="1.0.0", created_at=None, protected_fields=fields, schema=built_in)
    of_type = sa.select(schemas).filter_by(tenant_id=principal.tenant.id, type=type)
    rows = tx.rows(of_type.filter_by(version=version) if version else of_type) if _TYPE.fullmatch(type) else []
    if not rows:
        raise NotFoundError("There is no such schema.", hint="See `factbus schemas list`.")
    return _registered(max(rows, key=lambda row: parse_version(row.version, "version")))


async def _checked(principal: Principal, document: Any) -> TenantSchema:
    schema = await asyncio.to_thread(TenantSchema, document, lazily=True)
    if not schema.is_slow_to_compile:
        return await asyncio.to_thread(TenantSchema, document)
    if problem := await asyncio.to_thread(problem_in_child, principal.tenant.name, document, None, "schema"):
        raise problem
    return schema


def _add_if_new(change: Change, type: str, version: str, schema: TenantSchema) -> bool:
    known = tenant_schemas(change.tx, change.tenant, type)
    if version in known.get(type, ()):
        if canonical(known[type][version]) != canonical(schema.document):
            hint = "Register the change under a higher version."
            raise ConflictError(f"{type} {version} exists, and differs.", code="version_exists", hint=hint)
        return False
    count = change.tx.scalar(sa.select(sa.func.count()).where(schemas.c.tenant_id == change.tenant.id))
    if count >= MAX_VERSIONS:
        raise ConflictError(f"A tenant may register {MAX_VERSIONS:,} versions in all.", code="too_many_schemas")
    if type in known:
        _check_successor(Versions(known[type]), version, schema)
    row = {"type": type, "version": version, "document": schema.document, "created_at": change.now}
    change.tx.execute(sa.insert(schemas).values(tenant_id=change.tenant.id, number=count + 1, **row))
    change.record_admin("schema.registered", type, version=version)
    return True


def _check_successor(versions: Versions, version: str, schema: TenantSchema) -> None:
    latest = versions.nearest(version)
    if parse_version(version, "version") < parse_version(latest, "version"):
        raise ConflictError(f"Version {latest} exists.", code="version_too_low", field="version", hint="Go higher.")
    if major_of(version) != major_of(latest):
        return
    if changes := list(breaking_changes(versions.schemas[latest].flat, schema.flat)):
        raise ConflictError(
            f"Version {version} breaks {latest}: {'; '.join(changes[:10])}.",
            code="incompatible_schema",
            field="schema",
            hint=f"Add only optional fields, or register it as {major_of(versions.newest) + 1}.0.0.",
        )


def _registered(row: Row) -> RegisteredSchema:
    fields = protected_fields(compiled_schema(canonical(row.document)).flat)
    return RegisteredSchema(
        type=row.type, version=row.version, created_at=row.created_at, protected_fields=fields, schema=row.document
    )
