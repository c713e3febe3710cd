"""What is done to an event before it is sealed: secrets masked, people tokenised, privacy classes applied."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec.structs import asdict

from factbus.errors import InvalidError
from factbus.events.canonical import canonical
from factbus.events.field_rules import is_content, rule_for, stored_run_id
from factbus.events.masking import is_clean, marker, scrub, scrub_id, tagged_marker
from factbus.events.payloads.fields import PRIVACY_KEYWORD
from factbus.events.record import NO_CONTEXT, Actor, Context, Redaction
from factbus.events.schemas import Schema
from factbus.events.secret_names import is_secret_field

DEFAULT_POLICY = "default-v1"
KEY_VERSION = 1
TOKEN = re.compile(r"tok_[0-9a-f]{32}")

_MAX_FIELDS_NAMED = 32
_MAX_REFERENCE_BYTES = 2048
_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,39}")
_STAND_IN = re.compile(rf"{TOKEN.pattern}|keyed-blake2b:[0-9a-f]{{64}}|\[redacted:\w+\](?:#[0-9a-f]{{16}})?")
# The paths of values that tell things apart, and so must stay distinct when they are masked.
_MAP_OF_IDS = re.compile(r"(?i)\b(?:dimensions|labels)\.")
_ID = re.compile(r"(?i)(?:ref|id|name|idempotency_key|service|system|environment|region)s?(?:\[\])?\Z")
_HUMAN = re.compile(r"(?i)human|user|person")
_MACHINE = re.compile(
    r"(?i)agent|service|system|workload|machine|bot|model|tool|workflow|policy|job|^ai$|^app(?:lication)?$"
)


def token_for(identity: str, key: bytes) -> str:
    """What stands for a person in one tenant's records. A token stands for itself."""
    if TOKEN.fullmatch(identity):
        return identity
    return "tok_" + blake2b(identity.encode(), key=key, person=b"token", digest_size=16).hexdigest()


def keyed_hash(value: Any, key: bytes) -> str:
    """Equal for equal values within a tenant. Keyed, because a plain hash of a phone number is soon guessed."""
    return "keyed-blake2b:" + blake2b(canonical(value), key=key, person=b"field", digest_size=32).hexdigest()


def is_protected(value: object) -> bool:
    """Whether a sealed value stands in for the one that was sent."""
    return isinstance(value, str) and ("[redacted:" in value or bool(_STAND_IN.fullmatch(value)))


def is_human(actor: Actor) -> bool:
    """A type that we do not know counts as a person: a token can be resolved, but a header cannot be erased."""
    return _names_a_person(actor.type)


@lru_cache(maxsize=256)
def _names_a_person(type: str) -> bool:
    return bool(_HUMAN.search(type)) or not _MACHINE.search(type)


def _is_id(path: str) -> bool:
    return bool(_ID.search(path[-20:]) or _MAP_OF_IDS.search(path))


def _inner_path(path: str, key: str) -> str:
    """Paths go into the header, which is kept for ever, and a map's key can be somebody's address."""
    step = key if _FIELD_NAME.fullmatch(key) and is_clean({key: None}) else "*"
    return f"{path}.{step}" if path else step


class Protector:
    """Protects the parts of one event, and remembers which fields it changed.

    With a `scope`, people get pseudonyms that they have nowhere outside it.
    """

    def __init__(self, key: bytes | None, scope: str | None = None) -> None:
        self.policy = DEFAULT_POLICY
        self.identities: dict[str, str] = {}
        self._key = key
        self._scope = scope
        self._fields: set[str] = set()

    def redaction(self) -> Redaction | None:
        if not self._fields:
            return None
        named = tuple(sorted(self._fields)[:_MAX_FIELDS_NAMED])
        return Redaction(fields=named, key_version=KEY_VERSION, policy=self.policy)

    def replace(self, value: object, protected: str, path: str) -> str:
        if protected != value:
            self._fields.add(path)
        return protected

    def mask(self, value: Any, path: str) -> Any:
        """The value with its secrets masked, which is the very same object if it has none."""
        return value if not value or is_clean(value) else self._mask(value, path)

    def apply_field_rules(self, payload: dict[str, Any], schema: Schema) -> dict[str, Any]:
        """Apply the rules for a built-in type's fields. The payload is the very same object if they change nothing."""
        changed = {}
        for name, value in payload.items():
            rule = rule_for(name, payload) if name in schema["properties"] else None
            if rule and (masked := rule(value, self._key)) != value:
                changed[name] = masked
                self._fields.add(f"payload.{name}")
        return payload | changed if changed else payload

    def without_content(self, value: Any, schema: Schema, path: str) -> Any:
        """The value with prompts and the like masked, in the fields that `schema` does not know."""
        if isinstance(value, list):
            members = [self._member_without_content("", member, {}, f"{path}[]") for member in value]
            return value if members == value else members
        if not isinstance(value, dict):
            return value
        known = schema.get("properties", {})
        changed = {
            name: self._member_without_content(name, member, known.get(name, {}), _inner_path(path, name))
            for name, member in value.items()
            if name not in known or isinstance(member, dict)
        }
        return value if changed.items() <= value.items() else value | changed

    def _member_without_content(self, name: str, value: Any, schema: Schema, path: str) -> Any:
        if not schema and is_content(name, value):
            return self.replace(value, marker("content"), path)
        return self.without_content(value, schema, path)

    def context(self, context: Context) -> Context:
        if context is NO_CONTEXT:
            return context
        members = self.mask(asdict(context), "")
        for name in ("execution_id", "parent_execution_id"):
            if given := getattr(context, name):
                members[name] = self.replace(given, stored_run_id(given, self._key), name)
        if actor := context.actor:
            protect = self._tokenise if is_human(actor) else self.mask
            members["actor"] = Actor(
                type=self.mask(actor.type, "actor.type"),
                id=protect(actor.id, "actor.id"),
                credential_id=actor.credential_id and protect(actor.credential_id, "actor.credential_id"),
            )
        return Context(**members)

    def apply_classes(self, value: Any, schema: Any, path: str) -> Any:
        """Treat each field as its class in a tenant's schema says."""
        if value is None or not isinstance(schema, dict):
            return value
        match schema.get(PRIVACY_KEYWORD):
            case "sensitive":
                return self.replace(value, marker("sensitive"), path)
            case "hashed":
                return self.replace(value, keyed_hash(value, self._required_key()), path)
            case "tokenised":
                return self._tokenise(value if isinstance(value, str) else canonical(value).decode(), path)
            case "external" if len(canonical(value)) > _MAX_REFERENCE_BYTES:
                raise InvalidError(f"{path} is too long for a reference.", field=path, hint="Send an id or a URL.")
        if isinstance(value, list):
            return [self.apply_classes(member, schema.get("items"), f"{path}[]") for member in value]
        if isinstance(value, dict):
            known = schema.get("properties", {})
            return {name: self.apply_classes(item, known.get(name), f"{path}.{name}") for name, item in value.items()}
        return value

    def _mask(self, value: Any, path: str) -> Any:
        if isinstance(value, str):
            return self.replace(value, scrub_id(value, self._key) if _is_id(path) else scrub(value), path)
        if isinstance(value, list | tuple):
            return self._mask_arguments([self._mask(member, f"{path}[]") for member in value], f"{path}[]")
        if isinstance(value, dict):
            return self._mask_members(value, path)
        return value

    def _mask_arguments(self, members: list[Any], path: str) -> list[Any]:
        """A list may be a command's arguments, where only the one before it shows a password for what it is."""
        if not all(isinstance(member, str) and "\n" not in member for member in members):
            return members
        masked = scrub("\n".join(members)).split("\n")
        if len(masked) != len(members):
            return members
        return [self.replace(member, each, path) for member, each in zip(members, masked, strict=True)]

    def _mask_members(self, members: dict[str, Any], path: str) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for position, (key, member) in enumerate(members.items()):
            name, inner = scrub(key), _inner_path(path, key)
            if name != key:
                name = self.replace(key, f"{name}#{position}", inner)  # or two masked keys would become one
            if member and isinstance(member, str) and is_secret_field(key, member) and not _STAND_IN.fullmatch(member):
                stand_in = tagged_marker("credential", member, self._key if _is_id(inner) else None)
                masked[name] = self.replace(member, stand_in, inner)
            else:
                masked[name] = self._mask(member, inner)
        return masked

    def _tokenise(self, identity: str, path: str) -> str:
        token = token_for(f"{self._scope}\n{identity}" if self._scope else identity, self._required_key())
        if token != identity:
            self.identities[token] = scrub(identity).replace("\0", "\ufffd")  # PostgreSQL's text holds no NUL
        return self.replace(identity, token, path)

    def _required_key(self) -> bytes:
        if self._key is None:
            raise ValueError("Tokenising a person needs the tenant's key")
        return self._key
