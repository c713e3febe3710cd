"""Reading a workflow that was written as JSON or YAML."""

from contextlib import suppress
from typing import Any

import msgspec
import yaml

from factbus.errors import InvalidError, TooLargeError
from factbus.features.workflows.api import MAX_BYTES
from factbus.text import decode_text

MAX_DEPTH = 16


class WorkflowTooLargeError(TooLargeError):
    hint = "Keep long texts elsewhere, and link to them."

    def __init__(self) -> None:
        super().__init__(f"A workflow may take {MAX_BYTES // 1024} KiB.")


def parse(source: bytes) -> Any:
    """The document as JSON's own types."""
    if len(source) > MAX_BYTES:
        raise WorkflowTooLargeError
    text = decode_text(source, "The workflow")
    try:
        with suppress(msgspec.DecodeError, RecursionError):  # JSON may be indented with tabs, and YAML may not
            return msgspec.json.decode(text)
        _require_plain(text)
        return msgspec.json.decode(msgspec.json.encode(yaml.safe_load(text)))
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidError(f"The workflow is not JSON or YAML{where}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, TypeError):
        raise InvalidError("The workflow holds a character or a value that JSON cannot.", hint="Quote dates.") from None


def _require_plain(text: str) -> None:
    """A few lines of aliases can stand for gigabytes."""
    depth = 0
    for event in yaml.parse(text):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > MAX_DEPTH:
            raise InvalidError(
                f"The workflow has a YAML alias, or is nested more than {MAX_DEPTH} deep.", hint="Write each step out."
            )
