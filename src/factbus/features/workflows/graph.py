"""Checking a workflow's graph, and filling in the references in its steps."""

import re
from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec

from factbus.errors import InvalidError
from factbus.features.workflows.api import MAX_BYTES, Output, WorkflowStep
from factbus.features.workflows.steps import KINDS
from factbus.features.workflows.text import MAX_DEPTH, WorkflowTooLargeError

INPUT = "input"
MAX_REFERENCES = 50

# `${create.work_item_id}` or `${input.ticket}`. With a second `$` in front, it is just text.
_REFERENCE = re.compile(r"\$(\$?)\{([\w-]{1,64})\.([\w-]{1,64})\}", re.ASCII)
_ANY_VALUE = "00000000-0000-7000-8000-000000000000"  # passes for an id, a name or a text


def check(steps: Sequence[WorkflowStep], inputs: Mapping[str, str] | None = None) -> list[str]:
    """Raise unless the steps can run, with these inputs if any are given. Returns the inputs that they take."""
    if len(msgspec.json.encode(steps)) > MAX_BYTES:
        raise WorkflowTooLargeError
    _check_refs(steps)
    earlier: dict[str, dict[str, WorkflowStep]] = {}
    by_ref = {step.ref: step for step in steps}
    for step in in_order(steps):
        earlier[step.ref] = {ref: by_ref[ref] for parent in step.depends_on for ref in (parent, *earlier[parent])}
    taken = {name for index, step in enumerate(steps) for name in _check_config(index, step, earlier[step.ref])}
    if inputs is not None:
        _check_inputs(taken, inputs)
        for index, step in enumerate(steps):
            read_config(step, {INPUT: dict(inputs)}, field=f"steps[{index}].config")
    return sorted(taken)


def in_order(steps: Sequence[WorkflowStep]) -> list[WorkflowStep]:
    """Each step after those that it depends on, and otherwise as written."""
    position = {step.ref: index for index, step in enumerate(steps)}
    sorter = TopologicalSorter({step.ref: step.depends_on for step in steps})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise InvalidError(
            f"Step {cycle[0]} depends on itself: {' → '.join(cycle)}.",
            field=f"steps[{position[cycle[0]]}].depends_on",
            code="workflow_cycle",
            hint="Remove one of these dependencies.",
        ) from None
    ordered = []
    while ready := sorted(sorter.get_ready(), key=position.__getitem__):
        ordered += [steps[position[ref]] for ref in ready]
        sorter.done(*ready)
    return ordered


def read_config(step: WorkflowStep, known: Mapping[str, Output], *, field: str = "config") -> Any:
    """The step's config as its kind takes it. A reference to what is not known yet gets a stand-in."""

    def value(reference: re.Match[str]) -> str:
        escaped, source, name = reference.groups()
        return reference[0][1:] if escaped else known.get(source, {}).get(name, _ANY_VALUE)

    kind = KINDS[step.kind]
    config = step.config if kind.is_literal else map_texts(step.config, lambda it: _REFERENCE.sub(value, it))
    try:
        return kind.read(config, field)
    except InvalidError as error:
        raise InvalidError(f"Step {step.ref}, {error.message}", field=error.field, hint=error.hint) from None


def map_texts(value: Any, change: Callable[[str], str], depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise InvalidError(f"A config is nested more than {MAX_DEPTH} deep.", field="steps")
    if isinstance(value, dict):
        return {name: map_texts(member, change, depth + 1) for name, member in value.items()}
    if isinstance(value, list):
        return [map_texts(member, change, depth + 1) for member in value]
    return change(value) if isinstance(value, str) else value


def _check_refs(steps: Sequence[WorkflowStep]) -> None:
    refs = [step.ref for step in steps]
    for index, step in enumerate(steps):
        if step.ref in {INPUT, *refs[:index]}:
            raise InvalidError(f"The ref {step.ref} is taken.", field=f"steps[{index}].ref", hint="Choose another.")
        if step.kind not in KINDS:
            raise InvalidError(
                f"Step {step.ref} is of no known kind.",
                field=f"steps[{index}].kind",
                hint=f"The kinds are {', '.join(KINDS)}.",
            )
        if missing := set(step.depends_on).difference(refs):
            raise InvalidError(
                f"Step {step.ref} depends on {min(missing)}, which is not a step.", field=f"steps[{index}].depends_on"
            )


def _check_config(index: int, step: WorkflowStep, earlier: Mapping[str, WorkflowStep]) -> list[str]:
    """Returns the inputs that the config refers to."""
    field = f"steps[{index}].config"
    found = _REFERENCE.findall(msgspec.json.encode(step.config).decode())
    references = [(source, name) for escaped, source, name in found if not escaped]
    if len(references) > (most := 0 if KINDS[step.kind].is_literal else MAX_REFERENCES):
        raise InvalidError(f"Step {step.ref} may hold {most or 'no'} references.", field=field)
    for source, name in references:
        if source != INPUT and source not in earlier:
            raise InvalidError(
                f"Step {step.ref} refers to {source}, which is not a step that comes before it.",
                field=field,
                hint="Add it to depends_on. For plain text, write $${ in place of ${.",
            )
        if source != INPUT and name not in (outputs := KINDS[earlier[source].kind].outputs):
            raise InvalidError(
                f"Step {step.ref} refers to {source}.{name}, which that step does not give.",
                field=field,
                hint=f"It gives {', '.join(outputs)}.",
            )
    read_config(step, {}, field=field)
    return [name for source, name in references if source == INPUT]


def _check_inputs(taken: set[str], inputs: Mapping[str, str]) -> None:
    if wrong := taken.symmetric_difference(inputs):
        name = min(wrong)
        raise InvalidError(
            f"The input {name} is {'missing' if name in taken else 'unknown'}.",
            field=f"inputs.{name}",
            hint=f"It takes {', '.join(sorted(taken)) or 'none'}. On the command line, write --input NAME=VALUE.",
        )
