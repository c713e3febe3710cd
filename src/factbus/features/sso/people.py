"""Keeping a person's tokens in step with what the provider says about them.

- A person is an issuer and a subject. Their address, groups and roles may change, and their tokens follow.
- Their tokens expire at `access_until`, which moves on whenever the provider confirms them, so it needs no worker.
- A refusal revokes their tokens for good. Tokens that only expired work again at the next confirmation.
- Locks are taken in one order: the person, their tenants' heads by id, then rows.
"""

import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.group_roles import GroupRoles
from factbus.access.people import earliest, not_ended, person_pseudonym, refresh_token_purpose
from factbus.access.roles import permissions_of
from factbus.access.tables import people, person_names, tokens
from factbus.access.tokens import Revoker, hash_token
from factbus.events.mentions import Mentions
from factbus.events.payloads import FindingReport
from factbus.features.sso.api import SignedIn
from factbus.features.sso.profiles import NotAdmittedError, Profile
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import find_tenant
from factbus.store.transaction import Row, Transaction

SOURCE = "factbus.sso"
SIGN_IN_LIFETIME = timedelta(hours=12)
OUTAGE_ALLOWANCE = timedelta(days=7)

# Moving `access_until` empties every server's cache of the tenant's tokens, so it moves a day at a time.
_STEP = timedelta(days=1)


class People:
    def __init__(self, ledger: Ledger, revoker: Revoker, roles: GroupRoles, issuer: str) -> None:
        self.roles = roles
        self._ledger = ledger
        self._store = ledger.store
        self._revoker = revoker
        self._issuer = issuer

    def lock(self, tx: Transaction, subject: str) -> Row | None:
        tx.lock(f"person/{subject}")
        return tx.row(sa.select(people).filter_by(issuer=self._issuer, subject=subject))

    def sealed(self, person_id: str, refresh_token: str) -> bytes:
        return self._store.vault.encrypt(refresh_token.encode(), purpose=refresh_token_purpose(person_id))

    def admit(self, tx: Transaction, profile: Profile, refresh_token: str | None) -> str:
        """Note that somebody with a verified address has signed in, and return their id."""
        known = self.lock(tx, profile.subject)
        id = known.id if known else new_id()
        if not known:
            times = dict.fromkeys(["signed_in_at", "confirmed_at", "access_until"], tx.now)
            account = {"issuer": self._issuer, "subject": profile.subject, "address": profile.address}
            tx.execute(sa.insert(people).values(id=id, groups=[], **account, **times))
        sealed = self.sealed(id, refresh_token) if refresh_token else known and known.refresh_token
        until = tx.now + (OUTAGE_ALLOWANCE + _STEP if sealed else SIGN_IN_LIFETIME)
        self.update(tx, id, **_confirmed(tx, profile), access_until=until, refresh_token=sealed, signed_in_at=tx.now)
        return id

    def confirm(self, tx: Transaction, person: Row, profile: Profile) -> None:
        """Note what the provider said when it was asked again."""
        if not profile.address:
            self.end_access(tx, person.id, "address_not_verified")
            return
        is_due = person.access_until < tx.now + OUTAGE_ALLOWANCE
        until = tx.now + OUTAGE_ALLOWANCE + _STEP if is_due else person.access_until
        self.update(tx, person.id, **_confirmed(tx, profile), access_until=until)

    def update(self, tx: Transaction, id: str, **values: object) -> None:
        """Change a person's row, if any values are given, and bring their tokens into line with it."""
        changes = self._begin(tx, id)
        person = tx.row(sa.update(people).filter_by(id=id).values(id=id, **values).returning(people))
        if person is None:  # erased meanwhile
            return
        for change in changes:
            if roles := self.roles.roles_in(change.tenant.name, person.groups):
                self._note_address(change, person)
                self._update_tokens(change, person, roles)
            else:
                self._revoke_all(change, id, "no_mapped_group")

    def end_access(self, tx: Transaction, id: str, reason: str) -> None:
        for change in self._begin(tx, id):
            self._revoke_all(change, id, reason)
        tx.execute(sa.update(people).filter_by(id=id).values(refresh_token=None, access_until=tx.now))

    def pause_access(self, tx: Transaction, id: str, reason: str) -> None:
        """End the person's sign-ins, and have their other tokens wait for the next."""
        for change in self._begin(tx, id):
            change.record_admin("person.paused", id, reason=reason)
            for token in _tokens_of(change, id):
                if token.is_sign_in:
                    self._revoker.revoke(change, token.id, reason=reason)
            _report_hand_made_tokens(change, id)
        self.update(tx, id, refresh_token=None, access_until=tx.now)

    def sign_in(self, tx: Transaction, id: str, tenant_name: str, *, to: str) -> tuple[str, SignedIn]:
        """Make the token that stands for one sign-in, `to` the console or the command line. Returns its id too."""
        subject = tx.scalar(sa.select(people.c.subject).filter_by(id=id))
        person = self.lock(tx, subject) if subject else None
        roles = self.roles.roles_in(tenant_name, person.groups) if person else []
        if not (person and roles and person.access_until > tx.now):
            raise NotAdmittedError("Your access has ended.", hint="Start signing in again.")
        change = self._ledger.begin(tx, find_tenant(tx, self._store.vault, tenant_name))
        token_id, secret, end = new_id(), f"fb_{secrets.token_urlsafe(32)}", tx.now + SIGN_IN_LIFETIME
        insert = sa.insert(tokens).values(
            id=token_id,
            tenant_id=change.tenant.id,
            hash=hash_token(secret),
            system_permissions=[],
            labels={},
            makers=(),
            created_at=tx.now,
            expires_at=earliest(end, person.access_until),
            own_end=end,
            person_id=id,
            is_sign_in=True,
            **_sign_in_columns(person, roles),
        )
        tx.execute(insert)
        self._note_address(change, person)
        change.record_admin("token.created", token_id, role=" ".join(roles), sign_in=to, person=id)
        return token_id, SignedIn(token=secret, user=person.address, tenant=tenant_name, roles=roles, expires_at=end)

    def _begin(self, tx: Transaction, id: str) -> list[Change]:
        """A change to each tenant in which the person has a token."""
        tenant_ids = tenants_with_tokens(tx, [id])
        return [self._ledger.begin(tx, find_tenant(tx, self._store.vault, each)) for each in tenant_ids]

    def _update_tokens(self, change: Change, person: Row, roles: list[str]) -> None:
        held = permissions_of("agent").union(*map(permissions_of, roles))
        changed: set[str] = set()
        for token in _tokens_of(change, person.id):
            if not (token.is_sign_in or permissions_of(token.role) <= held):
                self._revoker.revoke(change, token.id, reason="role_lost")
                continue
            wanted = _sign_in_columns(person, roles) if token.is_sign_in else _own_token_columns(token, person, roles)
            wanted["expires_at"] = earliest(token.own_end, person.access_until)
            if differing := {name for name, value in wanted.items() if value != getattr(token, name)}:
                change.tx.execute(sa.update(tokens).filter_by(id=token.id).values(wanted))
                changed |= differing
        if changed:
            self._store.revise(change.tx, change.tenant.id)
        if changed - {"expires_at"}:
            details = {"address_changed": "user" in changed, "groups_changed": "groups" in changed}
            change.record_admin("person.changed", person.id, role=" ".join(roles), **details)

    def _revoke_all(self, change: Change, id: str, reason: str) -> None:
        change.record_admin("person.refused", id, reason=reason)
        for token in _tokens_of(change, id):
            self._revoker.revoke(change, token.id, reason=reason)
        _report_hand_made_tokens(change, id)

    def _note_address(self, change: Change, person: Row) -> None:
        tx, tenant = change.tx, change.tenant
        name = {"tenant_id": tenant.id, "pseudonym": person_pseudonym(tenant, person.address)}
        bearers = tx.scalars(sa.select(person_names.c.person_id).filter_by(**name))
        if person.id in bearers:
            return
        # Hand-made tokens often say `dana` for dana@example.com, and must not give her a second vote.
        short = person_pseudonym(tenant, person.address.rpartition("@")[0])
        rows = [(tenant.id, pseudonym, person.id) for pseudonym in (name["pseudonym"], short)]
        tx.insert_rows(person_names, rows, on_conflict="DO NOTHING")
        if tx.row(sa.select(people.c.id).filter_by(issuer=self._issuer).where(people.c.id.in_(bearers))):
            title = "Another account now signs in under an address that an earlier one had"
            report(change, "address_reused", "medium", "person", person.id, title)


def erase_from_people(change: Change, name: str) -> None:
    """Forget an account whose address is erased, unless it still has a token in another tenant."""
    tx, mentions = change.tx, Mentions(name)
    with_tokens = sa.select(tokens.c.person_id).where(tokens.c.person_id.is_not(None), not_ended(tx.now))
    for person in tx.rows(sa.select(people).where(people.c.id.not_in(with_tokens))):
        if mentions.found_in([person.address, person.subject]):
            tenant_ids = tx.scalars(sa.select(person_names.c.tenant_id).filter_by(person_id=person.id))
            if not tenant_ids or change.tenant.id in tenant_ids:
                tx.execute(sa.delete(people).filter_by(id=person.id))


def tenants_with_tokens(tx: Transaction, person_ids: Sequence[str]) -> list[int]:
    query = sa.select(tokens.c.tenant_id).where(tokens.c.person_id.in_(person_ids), not_ended(tx.now))
    return sorted(tx.scalars(query.distinct()))


def report(
    change: Change, kind: str, severity: Literal["medium", "high"], subject_kind: str, subject_ref: str, title: str
) -> None:
    finding = FindingReport(
        kind=kind,
        severity=severity,
        subject_kind=subject_kind,
        subject_ref=subject_ref,
        title=title,
        occurred_at=change.now,
    )
    change.record("finding.reported", finding, source=SOURCE)


def _report_hand_made_tokens(change: Change, id: str) -> None:
    """They are left to an admin: a name may be another person's too, and a token may be kept for emergencies."""
    known_as = sa.select(person_names.c.pseudonym).filter_by(tenant_id=change.tenant.id, person_id=id)
    names = change.tx.scalars(known_as)
    by_hand = sa.select(tokens).filter_by(tenant_id=change.tenant.id, person_id=None, revoked_at=None)
    for token in change.tx.rows(by_hand.where(tokens.c.user.is_not(None))):
        has_expired = token.expires_at and token.expires_at <= change.now
        if person_pseudonym(change.tenant, token.user) in names and not has_expired:
            title = "A hand-made token still works for a person whose single sign-on has ended"
            report(change, "token_outlives_access", "high", "token", token.id, title)


def _confirmed(tx: Transaction, profile: Profile) -> dict[str, object]:
    return {"address": profile.address, "groups": profile.groups or [], "confirmed_at": tx.now}


def _tokens_of(change: Change, id: str) -> Sequence[Row]:
    query = sa.select(tokens).filter_by(tenant_id=change.tenant.id, person_id=id)
    return change.tx.rows(query.where(not_ended(change.now)))


def _sign_in_columns(person: Row, roles: list[str]) -> dict[str, object]:
    names = {"name": person.address, "user": person.address}
    return {**names, "role": roles[0], "other_roles": roles[1:], "groups": person.groups}


def _own_token_columns(token: Row, person: Row, roles: list[str]) -> dict[str, object]:
    """Its last maker is a sign-in, whose role and name decide which policies it inherits."""
    *between, sign_in = token.makers
    return {
        "user": person.address,
        "groups": [group for group in token.groups if group in person.groups],
        "makers": (*between, replace(sign_in, role=roles[0], name=person.address)),
    }
