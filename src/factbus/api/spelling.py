"""Reading a body into its type. A field may go by a synonym, and a refusal lists what is taken."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from factbus.api.bodies import in_words
from factbus.errors import InvalidError

# A name on the right stands for the field on the left, in a body that has no field of that name.
SYNONYMS = {
    "brief_md": ("brief", "description"),
    "acceptance": ("acceptance_criteria", "criteria"),
    "statement": ("text", "description", "title", "value", "decision"),
    "key": ("criterion", "criterion_key", "criterion_id", "decision_key", "id", "name"),
    "state": ("status", "result", "outcome"),
    "evidence_ref": ("evidence",),
    "depends_on": ("depends_on_id",),
    "recipient": ("to",),
    "target": ("to", "recipient"),
    "content": ("text", "body"),
    "ack_required": ("requires_ack", "require_ack"),
    "escalate_to": ("escalation",),
    "transition": ("command", "response"),
    "note": ("reason",),
    "reason": ("note",),
}

_NAMED_FIELD = re.compile(r"(?:missing required|contains unknown) field `(.{1,100}?)`")
_SEE_FIELDS = "/openapi.json lists the routes and their fields."

_type_info = cache(inspect.type_info)


def read_body(shape: Any, value: object, place: str = "", *, synonyms: bool = True, strict: bool = True) -> Any:
    """The decoded JSON as this type. For a body that is inside another, `place` is the field that holds it."""
    try:
        return msgspec.convert(respelled(shape, value, place) if synonyms else value, shape, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, path = in_words(str(error)).partition(" - at `$")
        named = _NAMED_FIELD.search(problem)
        field = place + path.rstrip("`") + (f".{named[1]}" if named else "")
        raise _refusal(field, problem[:300], _SEE_FIELDS) from None


def respelled(shape: Any, value: object, place: str = "") -> Any:
    """The decoded JSON, with each field and command under its own name. Types and limits are left to msgspec."""
    return _respelled(_type_info(shape), value, place)


def _respelled(type: inspect.Type, value: object, place: str) -> Any:
    options = list(options_of(type))
    if isinstance(value, dict) and (structs := [it for it in options if isinstance(it, inspect.StructType)]):
        return _tagged(structs, value, place) if structs[0].tag_field else _fields(structs[0], value, place)
    for option in options:
        if isinstance(value, list) and isinstance(option, inspect.CollectionType):
            return [_respelled(option.item_type, item, f"{place}[{index}]") for index, item in enumerate(value)]
    return require_choice(options, value, place) if isinstance(value, str) else value


def require_choice(options: list[inspect.Type], text: str, place: str) -> str:
    """Where only certain words are taken, a refusal lists them."""
    for option in options:
        if isinstance(option, inspect.LiteralType) and text not in option.values:
            number = "an integer, or " if any(isinstance(it, inspect.IntType) for it in options) else ""
            raise _refusal(place, "There is no such value", f"Use {number}one of {', '.join(map(str, option.values))}.")
    return text


def options_of(type: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(type, inspect.Metadata):
        yield from options_of(type.type)
    elif isinstance(type, inspect.UnionType):
        for member in type.types:
            yield from options_of(member)
    else:
        yield type


def _tagged(structs: list[inspect.StructType], given: dict[str, Any], place: str) -> dict[str, Any]:
    field, rest = str(structs[0].tag_field), dict(given)
    name = str(rest.pop(field, None))
    for struct in structs:
        if struct.tag in {name, f"item.{name}"}:
            return {field: struct.tag} | _fields(struct, rest, place)
    hint = f"Use one of {', '.join(str(struct.tag) for struct in structs)}."
    if name.startswith("lease."):
        hint = "Each command on a lease has its own route, such as POST /v1/m/sessions/work-items/{id}/lease/acquire."
    raise _refusal(f"{place}.{field}", f"This takes no such {field}" if field in given else "It is missing", hint)


def _fields(struct: inspect.StructType, given: dict[str, Any], place: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in struct.fields}
    taken = (name if field.required else f"{name}?" for name, field in fields.items())
    hint, read = f"The fields are {{{', '.join(taken)}}}.", {}
    for spelling, value in given.items():
        name = spelling if spelling in fields else next((it for it in fields if spelling in SYNONYMS.get(it, ())), None)
        if name is None:
            if struct.forbid_unknown_fields:
                raise _refusal(f"{place}.{spelling[:100]}", "There is no such field", hint)
        elif name != spelling and (name in given or name in read):
            raise _refusal(f"{place}.{spelling}", f"It stands for {name}, which is given too", hint)
        elif value is not None or inspect.NoneType() in options_of(fields[name].type):  # else null stands for absent
            read[name] = _respelled(fields[name].type, value, f"{place}.{name}")
    for name, field in fields.items():
        if field.required and name not in read:
            raise _refusal(f"{place}.{name}", "It is missing", hint)
    return read


def _refusal(place: str, problem: str, hint: str | None = None) -> InvalidError:
    field = place.removeprefix(".")
    return InvalidError(f"{field or 'The body'}: {problem}.", field=field or None, hint=hint)
