"""Making, listing and revoking tokens."""

import secrets
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from factbus.access.admin_acts import admin_acts
from factbus.access.authenticator import BadTokenError
from factbus.access.cedar import Identity
from factbus.access.people import earliest, is_same_name, not_ended
from factbus.access.principal import Principal
from factbus.access.tables import people, tokens
from factbus.access.tokens import Revoker, hash_token
from factbus.api.queries import Page, PageRequest
from factbus.connectors.coding_agents import CODING_AGENTS
from factbus.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from factbus.events.protection import Protector
from factbus.features.tokens import api
from factbus.features.tokens.api import IssuedToken, Made, NewToken, Token
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads, serves
from factbus.server.console.sessions import sign_in_link
from factbus.server.services import Services
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction

_KINDS_MADE: dict[str, api.MadeKind] = {"token.created": "token", "subscription.created": "subscription"}


@changes(api.CREATE)
def create_token(change: Change, maker: Principal, wanted: NewToken) -> IssuedToken:
    """Make a token that holds no more than the caller's. It is shown only here."""
    maker.require_covers(wanted.role)
    for permission in wanted.system_permissions:
        maker.require(permission)
    if wanted.user not in {None, maker.user} and not maker.may("tokens:delegate"):
        message = "Only an owner may name another person as a token's user."
        raise ForbiddenError(message, field="user", hint="Ask an owner to make it.")
    if maker.person_id and wanted.groups and not wanted.user:
        message = "Your groups come from the provider, so only a token in your own name can have them."
        raise ForbiddenError(message, field="groups", hint="Name yourself as its user, or leave the groups out.")
    _check_labels(wanted.labels, maker)
    _check_groups(change.tx, wanted, maker)
    return issue_token(change, wanted, maker=maker)


@changes(api.CREATE_OWN)
def create_own_token(change: Change, maker: Principal, wanted: api.NewOwnToken) -> IssuedToken:
    """Make a token for an agent of the person who has signed in. It is in their name, and ends with their access."""
    if not _unrevoked_row(change.tx, maker).is_sign_in or (wanted.user and not is_same_name(wanted.user, maker.user)):
        message = "Only a person who has signed in makes their own token, and only in their own name."
        raise ForbiddenError(message, code=api.NOT_OWN, hint="Run `factbus login`, or ask an admin for a token.")
    # Any other name could be a service's, whose messages and work the token would then receive.
    if (wanted.agent or wanted.role == "agent") and wanted.agent not in CODING_AGENTS:
        message = f"Your own token's agent is one of {', '.join(CODING_AGENTS)}."
        raise ForbiddenError(message, field="agent", hint="Ask an admin for another agent's token.")
    own = sa.select(sa.func.count()).select_from(tokens).filter_by(person_id=maker.person_id, is_sign_in=None)
    if change.tx.scalar(own.where(not_ended(change.now))) >= api.MAX_OWN_TOKENS:
        message = f"You have {api.MAX_OWN_TOKENS} tokens of your own, which is the limit."
        raise ConflictError(message, code="too_many_tokens", hint="Ask an admin to revoke those that you do not use.")
    _check_labels(wanted.labels, maker)
    return issue_token(change, replace(NewToken(**asdict(wanted)), user=maker.user), maker=maker)


@serves(api.LIST)
async def list_tokens(services: Services, principal: Principal, page: PageRequest) -> Page[Token]:
    """The tokens that have not been revoked, without the sign-ins that have expired."""
    await services.authenticator.save_last_seen()
    query, build = sa.select(tokens).filter_by(tenant_id=principal.tenant.id, revoked_at=None), partial(from_row, Token)
    query = query.where(sa.or_(tokens.c.is_sign_in.is_(None), tokens.c.expires_at > services.clock.now()))
    return await services.store.read(lambda tx: read_page(tx, query, page, by=tokens.c.id, build=build))


@reads(api.GET)
def get_token(tx: Transaction, principal: Principal, id: str) -> Token:
    """One token, without its secret."""
    return _find(tx, principal.tenant, id)


@serves(api.LIST_MADE)
async def list_made(services: Services, principal: Principal, id: str, page: PageRequest) -> Page[Made]:
    """The tokens and subscriptions that a token made, directly or through other tokens, and that still work."""
    made = await services.store.read(lambda tx: _made_by(tx, principal.tenant, id, services[Revoker]))
    rest = sorted((each for each in made if each.id > (page.cursor or "")), key=lambda each: each.id)
    has_more = len(rest) > page.limit
    return Page(rest[: page.limit], rest[page.limit - 1].id if has_more else None, has_more)


@serves(api.REVOKE)
async def revoke_token(services: Services, principal: Principal, id: str, query: api.RevokeQuery) -> None:
    """Revoke a token, on every server at once. With `cascade`, what it made is revoked or disabled too."""
    revoker = services[Revoker]

    def revoke(change: Change) -> None:
        token = _find(change.tx, change.tenant, id)
        principal.require_covers(token.role, field="id")
        for permission in token.system_permissions:
            principal.require(permission)
        made = _made_by(change.tx, change.tenant, id, revoker) if query.cascade else []
        if principal.id in {each.id for each in made}:
            raise ConflictError(
                "That token made yours, so this would revoke yours too.",
                code="revoking_oneself",
                hint="Use a token that it did not make, such as one from `factbus tokens recover`.",
            )
        if not token.revoked_at:
            revoker.revoke(change, id)
        for each in made:
            (revoker.revoke if each.kind == "token" else revoker.disable)(change, each.id)

    await services.ledger.change(principal.tenant, revoke, by=principal.id)
    for hook in revoker.after_revoke:
        await hook()


@reads(api.PREDECESSORS)
def list_predecessors(tx: Transaction, principal: Principal, asked: api.TokenFingerprints) -> api.TokenFingerprints:
    """Those of these tokens whose spooled events the caller may send: they are of its tenant and agent."""
    found, query = [], sa.select(tokens).filter_by(tenant_id=principal.tenant.id)
    for fingerprint in asked.fingerprints:
        start = bytes.fromhex(fingerprint)
        row = tx.row(query.where(tokens.c.hash.between(start, start + b"\xff" * 24)))
        if row and _succeeds(principal, row, tx.now):
            found.append(fingerprint)
    return api.TokenFingerprints(fingerprints=found)


@serves(api.CONSOLE_LINK)
async def create_link(services: Services, principal: Principal) -> api.ConsoleLink:
    """An address that signs one browser in to the console as the caller."""
    return api.ConsoleLink(await sign_in_link(services, principal))


def issue_token(change: Change, wanted: NewToken, *, maker: Principal | None = None) -> IssuedToken:
    id, secret = new_id(), f"fb_{secrets.token_urlsafe(32)}"
    makers: tuple[Identity, ...] = tuple(dict.fromkeys(maker.lineage)) if maker else ()
    insert = sa.insert(tokens).values(
        id=id,
        tenant_id=change.tenant.id,
        hash=hash_token(secret),
        name=wanted.name,
        role=wanted.role,
        user=wanted.user,
        agent=wanted.agent,
        system_permissions=sorted(set(wanted.system_permissions)),
        labels={**wanted.labels, **(maker.labels if maker else {})},
        groups=sorted({group.strip() for group in wanted.groups}),
        makers=makers,
        created_at=change.now,
        **_ending(change.tx, wanted, maker),
    )
    change.tx.execute(insert)
    names_another = bool(maker and wanted.user and wanted.user != maker.user)
    system = " ".join(wanted.system_permissions)
    groups = {"groups": ", ".join(wanted.groups)} if wanted.groups else {}
    change.record_admin(
        "token.created", id, role=wanted.role, names_another_user=names_another, system=system, **groups
    )
    return IssuedToken(**asdict(_find(change.tx, change.tenant, id)), token=secret)


def _ending(tx: Transaction, wanted: NewToken, maker: Principal | None) -> dict[str, object]:
    """The columns that say when a new token ends.

    - It expires no later than its maker, or a day's access could be made permanent. A sign-in sets no such limit.
    - One that a person who signs in makes in their own name also ends with their access.
    """
    lifetime = wanted.expires_in_seconds
    end = tx.now + timedelta(seconds=lifetime) if lifetime else None
    if not (maker and maker.person_id):
        return {"expires_at": earliest(end, maker.expires_at if maker else None)}
    if not (row := _unrevoked_row(tx, maker)).is_sign_in:
        end = earliest(end, row.own_end)
    if not is_same_name(wanted.user, maker.user):
        return {"expires_at": end}
    access_until = tx.scalar(sa.select(people.c.access_until).filter_by(id=maker.person_id))
    return {"expires_at": earliest(end, access_until), "own_end": end, "person_id": maker.person_id}


def _unrevoked_row(tx: Transaction, maker: Principal) -> Row:
    """Read under the head lock, so that no token slips in just after its person's others were revoked."""
    row = tx.row(sa.select(tokens).filter_by(id=maker.id, revoked_at=None))
    if row is None:
        raise BadTokenError("This token has been revoked.")
    return row


def _find(tx: Transaction, tenant: Tenant, id: str) -> Token:
    row = tx.row(sa.select(tokens).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such token.", hint="See `factbus tokens list` for the ids.")
    return from_row(Token, row)


def _check_labels(labels: dict[str, str], maker: Principal) -> None:
    if Protector(None).mask(labels, "labels") != labels:
        message = "A label looks like a secret, which every cost would then carry."
        raise InvalidError(message, field="labels", hint="Choose other words.")
    if changed := [name for name, value in maker.labels.items() if labels.get(name, value) != value]:
        raise ForbiddenError(
            f"A token keeps its maker's labels, and yours has another value for {changed[0]}.",
            field="labels",
            hint="Leave that label out, or make the token with one that does not have it.",
        )


def _check_groups(tx: Transaction, wanted: NewToken, maker: Principal) -> None:
    """A token passes on its own groups. Only an owner gives others, and never to their own person."""
    added = set(wanted.groups) - set(_find(tx, maker.tenant, maker.id).groups)
    is_for_self = is_same_name(wanted.user, maker.user)
    if added and (is_for_self or not maker.may("tokens:delegate")):
        message = f"Your token is not in the group {min(added)}, and cannot give it to this one."
        raise ForbiddenError(message, field="groups", hint="Ask an owner other than the token's user to make it.")


def _made_by(tx: Transaction, tenant: Tenant, id: str, revoker: Revoker) -> list[Made]:
    _find(tx, tenant, id)
    live = sa.select(*tokens.c["id", "name"]).filter_by(tenant_id=tenant.id, revoked_at=None)
    unexpired = sa.or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > tx.now)
    names = {row.id: row.name for row in tx.rows(live.where(unexpired))} | revoker.enabled_subscriptions(tx, tenant)
    makers, made = {id}, []
    for act in admin_acts(tx, tenant.id, *_KINDS_MADE):
        if act.by in makers:
            makers.add(act.subject_id)
            if act.subject_id in names:
                made.append(Made(_KINDS_MADE[act.action], act.subject_id, names[act.subject_id]))
    return made


def _succeeds(principal: Principal, token: Row, now: datetime) -> bool:
    # Spend is charged to the sender's person, so one person's events are never sent as another's.
    if token.agent != principal.agent or (token.user and principal.user and token.user != principal.user):
        return False
    # Two tokens that name no agent may be two services, unless one has ended or they share a name.
    has_ended = token.revoked_at or (token.expires_at and token.expires_at <= now)
    return bool(token.agent or has_ended or token.name == principal.name)
