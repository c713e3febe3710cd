"""What programs may rely on, as a map from each route, command and Python name to a set of facts about it.

A later version keeps the promise if it still has every fact. So a fact always says what a caller *may* do or expect.
"""

import inspect
import re

import msgspec
from cyclopts import App

import factbus
from factbus.access.roles import ROLES
from factbus.cli import COMMANDS, load


def routes(document):
    found = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            facts = found[f"{method.upper()} {path}"] = {f"id={operation['operationId']}"}
            for it in operation.get("parameters", ()):
                name = f"{it['in']}.{it['name']}"
                facts |= {*_fields(it["schema"], name, document, given=True), *([] if it["required"] else [f"{name}?"])}
            for content in operation.get("requestBody", {}).get("content", {}).values():
                facts |= set(_fields(content.get("schema", {}), "body", document, given=True))
            for status, answer in operation["responses"].items():
                if status.startswith("2"):
                    facts.add(status)
                    for content in answer.get("content", {}).values():
                        facts |= set(_fields(content.get("schema", {}), "answer", document, given=False))
    return found


def _fields(schema, path, document, *, given, within=()):
    """`path:type` for every field. Of what a caller gives, also `path?` if it is optional, and `path=choice`."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in within:
            named = document["components"]["schemas"][name]
            yield from _fields(named, path, document, given=given, within=(*within, name))
        return
    for choice in (*schema.get("oneOf", ()), *schema.get("anyOf", ())):
        yield from _fields(choice, path, document, given=given, within=within)
    if given:
        yield from (f"{path}={choice}" for choice in schema.get("enum", ()) if choice is not None)
    yield path
    if any(isinstance(choice, str) for choice in schema.get("enum", ())):
        yield f"{path}:string"
    elif schema.get("type") in ("string", "integer", "number", "boolean"):
        yield f"{path}:{schema['type']}"
    if isinstance(schema.get("items"), dict):
        yield from _fields(schema["items"], f"{path}[]", document, given=given, within=within)
    for name, member in schema.get("properties", {}).items():
        yield from _fields(member, f"{path}.{name}", document, given=given, within=within)
        if given and name not in schema.get("required", ()):
            yield f"{path}.{name}?"


def commands():
    return {name: facts for command in COMMANDS for name, facts in _commands(load(command), f"factbus {command}")}


def _commands(app, path):
    if not isinstance(app, App):
        yield path, set()
        return
    if app.default_command:
        yield path, {fact for it in app.assemble_argument_collection() if it.show for fact in _argument(it)}
    for name in app:
        if not name.startswith("-") and app[name].show:
            yield from _commands(app[name], f"{path} {name}")


def _argument(argument):
    name = argument.name if argument.index is None else f"#{argument.index}"
    yield from (argument.names if argument.index is None else [name])
    yield from (f"{name}={choice}" for choice in argument.get_choices() or ())
    yield from (f"${variable}" for variable in argument.parameter.env_var or ())
    if not argument.required:
        yield f"{name}?"


def python(folder):
    found = {}
    for name in factbus.__all__:
        _describe(getattr(factbus, name), f"factbus.{name}", found)
    with factbus.Client("http://127.0.0.1:9", "unused", spool=folder / "spool.db") as client:
        _describe_parts(client, "factbus.Client()", found)
    return found


def _describe_parts(owner, path, found):
    """The objects behind `client.work`, `client.work.leases` and the like."""
    for name, part in vars(owner).items():
        if not name.startswith("_") and type(part).__module__.startswith("factbus."):
            _describe_members(type(part), f"{path}.{name}", found)
            _describe_parts(part, f"{path}.{name}", found)


def _describe(thing, path, found):
    found[path] = _parameters(thing)
    if inspect.isclass(thing):
        bases = [base.__name__ for base in thing.__mro__[1:] if base.__name__ in factbus.__all__]
        found[path] |= {f"is:{base}" for base in bases}
        _describe_members(thing, path, found)


def _describe_members(kind, path, found):
    fields = {it.name: it.encode_name for it in msgspec.structs.fields(kind)} if _is_struct(kind) else {}
    found.setdefault(path, set()).update(f".{name}>{sent_as}" for name, sent_as in fields.items())
    for base in kind.__mro__:
        for name in vars(base) if base.__module__.startswith("factbus.") else ():
            if name.startswith("_") or name in fields:
                continue
            if callable(member := getattr(kind, name)):
                found[f"{path}.{name}"] = _parameters(member)
            else:
                found[path].add(f".{name}={member}" if name == "code" else f".{name}")


def _is_struct(kind):
    return issubclass(kind, msgspec.Struct)


def _parameters(function):
    """`name` if it may be passed by name, `#n=name` if by position, and `name?` if it may be left out."""
    try:
        parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    except (TypeError, ValueError):
        return set()
    facts = set()
    for position, it in enumerate(parameters):
        if it.kind is it.VAR_KEYWORD:
            typed = [getattr(kind, "__annotations__", {}) for kind in getattr(it.annotation, "__args__", ())]
            facts |= {name for names in typed for name in names} or {"**"}
            continue
        facts |= {f"#{position}={it.name}"} if it.kind is not it.KEYWORD_ONLY else set()
        facts |= {it.name} if it.kind is not it.POSITIONAL_ONLY else set()
        facts |= {f"{it.name}?"} if it.default is not it.empty else set()
    return facts


def names(metrics):
    """Each role's permissions, and the metrics in this text from `/metrics`."""
    roles = {f"role {role}": set(permissions) for role, permissions in ROLES.items()}
    return roles | {"metrics": set(re.findall(r"^# TYPE (factbus_\w+)", metrics, re.MULTILINE))}


def shape(value, path=""):
    """The fields of a JSON value, with their types."""
    match value:
        case dict():
            return {fact for name, member in value.items() for fact in shape(member, f"{path}.{name}")}
        case list():
            return {f"{path}[]"} | {fact for member in value for fact in shape(member, f"{path}[]")}
        case None:
            return set()
    return {f"{path}:{'number' if type(value) in (int, float) else type(value).__name__}"}


def write(file, surface):
    file.write_text("".join("\t".join([name, *sorted(facts)]) + "\n" for name, facts in sorted(surface.items())))


def lost(file, surface):
    """What the file records and the surface lacks."""
    recorded = {name: set(facts) for name, *facts in (line.split("\t") for line in file.read_text().splitlines())}
    gone = {name: facts - surface[name] if name in surface else {"all of it"} for name, facts in recorded.items()}
    return {name: sorted(facts) for name, facts in gone.items() if facts}
