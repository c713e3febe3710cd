"""A YAML file of grants: who is permitted to touch what. Importing it again after an edit replaces the whole set."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import yaml
from msgspec import Meta, Struct

from factbus.connectors.importers.files import STDIN
from factbus.connectors.importers.framing import MAX_RECORD_CHARS, Frame
from factbus.connectors.importers.importer import Importer, Options, event_id
from factbus.errors import InvalidError
from factbus.events.event import Event
from factbus.events.payloads import EdgeObservation

SOURCE = "grants"
_SHAPE = "Write a list under `grants:`, each with origin, resource_kind, resource and mode, and optionally origin_kind."

_Name = Annotated[str, Meta(min_length=1, max_length=2048)]


class _Grant(Struct, frozen=True, order=True, forbid_unknown_fields=True, kw_only=True):
    """Its repr is hashed into event ids and revisions, so renaming it or a field would import every grant again."""

    origin_kind: Literal["agent", "identity", "session"] = "identity"
    origin: _Name
    resource_kind: _Name
    resource: _Name
    mode: Literal["read", "write", "readwrite"]


class _SetName(NamedTuple):
    name: str


class _YamlGrants:
    """The entries of the list, once the whole file is in. Every value is text, so a role called `no` stays one."""

    def __init__(self) -> None:
        self._text = ""

    def feed(self, text: str, *, last: bool) -> Iterator[Frame]:
        self._text = (self._text + text)[: MAX_RECORD_CHARS + 1]
        if not last:
            return
        if len(self._text) > MAX_RECORD_CHARS:
            yield Frame(1, InvalidError("The file is longer than 16 MiB."))
            return
        try:
            documents = yaml.compose_all(self._text, yaml.BaseLoader)
            frames = [frame for document in documents for frame in self._frames(document)]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            frames = [Frame(line, InvalidError(f"Not valid YAML ({error.problem})."))]
        except (yaml.YAMLError, RecursionError):
            frames = [Frame(1, InvalidError("Not valid YAML (it holds control characters, or is nested too deeply)."))]
        has_entries = any(not isinstance(record, _SetName) for _, record in frames)
        yield from frames if has_entries else [Frame(1, InvalidError("The file holds no grants.", hint=_SHAPE))]

    def _frames(self, node: yaml.Node) -> Iterator[Frame]:
        sections = node.value if isinstance(node, yaml.MappingNode) else [(yaml.ScalarNode("", "grants"), node)]
        for key, value in sections:
            if key.value == "name" and isinstance(value, yaml.ScalarNode) and value.value:
                yield Frame(value.start_mark.line + 1, _SetName(value.value))
            elif key.value == "grants" and isinstance(value, yaml.SequenceNode):
                for entry in value.value:
                    yield Frame(entry.start_mark.line + 1, yaml.BaseLoader("").construct_object(entry, deep=True))
            else:
                yield Frame(value.start_mark.line + 1, InvalidError("This is not a list of grants.", hint=_SHAPE))


class Grants(Importer):
    file_patterns = ("*.yaml", "*.yml")
    can_follow = False

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        self._name = "stdin" if path == STDIN else Path(path.name.removesuffix(".gz")).stem
        self._grants: set[_Grant] = set()

    def framer(self) -> _YamlGrants:
        return _YamlGrants()

    def convert(self, record: Any) -> tuple[()]:
        try:
            match record:
                case _SetName(name):
                    self._name = name
                case {"resource": [_, *_] as resources}:
                    self._grants.update([msgspec.convert(record | {"resource": one}, _Grant) for one in resources])
                case _:
                    self._grants.add(msgspec.convert(record, _Grant))
        except msgspec.ValidationError as error:
            raise InvalidError(f"{error}.", hint=f"{_SHAPE} A mode is read, write or readwrite.") from None
        return ()

    def finish(self) -> Iterator[Event]:
        if not self._grants:
            return
        if (other := self.options.grant_sets.setdefault(self._name, self.path)) != self.path:
            raise InvalidError(
                f"These grants would replace those of {other}, since both sets are called `{self._name}`.",
                hint="Give one of the files a `name:` of its own.",
            )
        grants, now = sorted(self._grants), datetime.now(UTC)
        labels = {"grant_set": self._name, "grant_revision": self._revision(event_id(grants))}
        for grant in grants:
            edge = EdgeObservation(
                origin_kind=grant.origin_kind,
                origin_ref=grant.origin,
                resource_kind=grant.resource_kind,
                resource_ref=grant.resource,
                mode=grant.mode,
                source="policy",
                confidence="attributed",
                observed_at=now,
                labels=labels,
            )
            yield Event.of(edge, id=event_id(SOURCE, labels, grant), source=SOURCE)

    def _revision(self, digest: str) -> str:
        """Numbered as well as hashed, or going back to last week's file would look like importing it twice."""
        current = self.options.grant_revisions.get(self._name, "")
        number, _, current_digest = current.partition("-")
        return current if current_digest == digest else f"{int(number) + 1 if number.isdecimal() else 1}-{digest}"
