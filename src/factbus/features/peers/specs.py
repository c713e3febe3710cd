"""Registering peers. A change is a new generation, so that an open binding keeps the one that it began with."""

import re
from base64 import b64encode
from importlib.util import find_spec

import msgspec
from msgspec import Struct

from factbus.access.addresses import parse_url
from factbus.access.principal import Principal
from factbus.access.tables import tokens
from factbus.api.queries import Page
from factbus.errors import ConflictError, InvalidError, MissingExtraError
from factbus.features.peers import api
from factbus.features.peers.api import BindingSpec
from factbus.features.peers.tables import SPECS, StoredSpec
from factbus.features.work.parties import party_of, read_party
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads
from factbus.server.services import Services
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault

_OUR_HEADERS = re.compile(r"host|connection|upgrade|te|accept.*|(content|transfer|proxy|mcp|a2a)-.*", re.IGNORECASE)


class PeerAddress(Struct, frozen=True):
    url: str
    headers: dict[str, str]


class AgentsExtraError(MissingExtraError, ConflictError):
    def __init__(self) -> None:
        super().__init__("agents", "Calling remote peers from the server")


def require_extra() -> None:
    if not (find_spec("a2a") and find_spec("mcp")):
        raise AgentsExtraError


async def _check_url(services: Services, _principal: Principal, wanted: api.NewSpec) -> None:
    """This may need a name server, so it comes before the transaction. Every call to the peer repeats it."""
    if wanted.url is not None:
        require_extra()
        await services.guard.check(wanted.url, field="url")


@changes(api.REGISTER, before=_check_url, using=[Vault])
def register_binding_spec(change: Change, principal: Principal, wanted: api.NewSpec, vault: Vault) -> BindingSpec:
    """Register an A2A agent or an MCP tool. A name that is in use gets its next generation."""
    _require_coherent(wanted)
    if wanted.token_id:
        _require_agent_token(change, wanted.token_id)
    earlier = _latest(change.tx, change.tenant, wanted.name)
    inbox = party_of(principal) if wanted.inbox is None else wanted.inbox
    spec = StoredSpec(
        id=new_id(),
        name=wanted.name,
        generation=earlier.generation + 1 if earlier else 1,
        protocol=wanted.protocol,
        origin=None,
        tool=wanted.tool,
        text_argument=wanted.text_argument,
        auth_type=wanted.auth_type,
        timeout_seconds=wanted.timeout_seconds,
        send_context_id=wanted.send_context_id,
        token_id=wanted.token_id,
        silence_seconds=wanted.silence_seconds,
        inbox=read_party(change.tx, change.tenant, inbox, "inbox"),
        created_at=change.now,
    )
    if wanted.url:
        target = parse_url(wanted.url, field="url")
        address = msgspec.json.encode(PeerAddress(target.url, _credential(wanted)))
        spec.origin, spec.address = target.origin, vault.encrypt(address, purpose=_purpose(spec))
    if earlier and not earlier.retired_at:
        earlier.retired_at = change.now
        SPECS.save(change, earlier)
    SPECS.save(change, spec)
    change.record_admin("binding_spec.created", spec.id, protocol=spec.protocol, generation=spec.generation)
    return spec.shown()


def address_of(vault: Vault, spec: StoredSpec) -> PeerAddress:
    assert spec.address  # no outbound binding is reserved without one
    return msgspec.json.decode(vault.decrypt(spec.address, purpose=_purpose(spec)), type=PeerAddress)


@changes(api.RETIRE)
def retire_binding_spec(change: Change, principal: Principal, which: str) -> BindingSpec:
    """Refuse new bindings to this peer. Those that are open go on."""
    spec = _find(change.tx, change.tenant, which)
    if not spec.retired_at:
        spec.retired_at = change.now
        SPECS.save(change, spec)
        change.record_admin("binding_spec.retired", spec.id)
    return spec.shown()


@reads(api.GET_SPEC)
def get_binding_spec(tx: Transaction, principal: Principal, which: str) -> BindingSpec:
    """One generation by its id, or the latest by its name."""
    return _find(tx, principal.tenant, which).shown()


@reads(api.LIST_SPECS)
def list_binding_specs(tx: Transaction, principal: Principal, page: api.SpecQuery) -> Page[BindingSpec]:
    """The peers that take new bindings, newest first. `retired` adds the rest."""
    query = SPECS.select(principal.tenant)
    found = SPECS.page(tx, query if page.retired else query.filter_by(retired_at=None), page)
    return Page([spec.shown() for spec in found.items], found.cursor, found.has_more)


def usable_spec(change: Change, which: str) -> StoredSpec:
    spec = _find(change.tx, change.tenant, which, field="spec")
    if spec.retired_at:
        raise ConflictError(
            f"Generation {spec.generation} of {spec.name} is retired.",
            code="spec_retired",
            field="spec",
            hint="Name one that `factbus bindings peers` lists.",
        )
    return spec


def _find(tx: Transaction, tenant: Tenant, which: str, *, field: str | None = None) -> StoredSpec:
    """The spec with this id, or else the latest of this name."""
    if spec := SPECS.first(tx, SPECS.select(tenant, id=which)) or _latest(tx, tenant, which):
        return spec
    raise SPECS.missing(field)


def _latest(tx: Transaction, tenant: Tenant, name: str) -> StoredSpec | None:
    return SPECS.first(tx, SPECS.select(tenant, name=name).order_by(SPECS.c.generation.desc()))


def _require_coherent(wanted: api.NewSpec) -> None:
    if not (wanted.url or wanted.token_id):
        raise InvalidError(
            "A peer needs a url, a token_id or both.",
            field="url",
            hint="We call the url; the peer calls with the token.",
        )
    if wanted.protocol == "mcp" and wanted.url and not wanted.tool:
        raise InvalidError("An MCP peer is one tool of a server.", field="tool", hint="Give the tool's name.")
    for field in ("tool", "text_argument"):
        if wanted.protocol == "a2a" and getattr(wanted, field):
            raise InvalidError(f"{field} is for MCP peers.", field=field, hint="Leave it out.")
    if wanted.auth_value and not wanted.url:
        raise InvalidError("A credential is for calling a url.", field="auth_value", hint="Leave it out.")


def _require_agent_token(change: Change, id: str) -> None:
    if not change.tx.row(tokens.select().filter_by(tenant_id=change.tenant.id, id=id, role="agent", revoked_at=None)):
        raise InvalidError(
            "token_id is not that of a live token with the role agent.",
            field="token_id",
            hint="Make one with `factbus tokens create`, and give its id.",
        )


def _credential(wanted: api.NewSpec) -> dict[str, str]:
    match wanted.auth_type, wanted.auth_value, wanted.auth_header_name:
        case "none", None, None:
            return {}
        case "bearer", str(token), None:
            return {"Authorization": f"Bearer {token}"}
        case "basic", str(pair), None if ":" in pair:
            return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
        case "header", str(value), str(name):
            if _OUR_HEADERS.fullmatch(name):
                raise InvalidError("The protocol uses that header.", field="auth_header_name", hint="Name another.")
            return {name: value}
    raise InvalidError(
        f"auth_value and auth_header_name do not fit auth_type {wanted.auth_type}.",
        field="auth_type",
        hint="bearer takes a token, basic takes user:password, and header takes a value and auth_header_name.",
    )


def _purpose(spec: StoredSpec) -> str:
    return f"binding-spec/{spec.id}"
