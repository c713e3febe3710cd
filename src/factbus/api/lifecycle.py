"""A lifecycle is a table of commands. The code obeys it, the tests walk it and the docs print it."""

from collections.abc import Mapping
from dataclasses import dataclass

from factbus.errors import ConflictError, InvalidError


class IllegalTransitionError(ConflictError):
    code = "illegal_transition"


@dataclass(frozen=True, slots=True)
class Move:
    sources: tuple[str, ...]  # none, for the command that makes the thing
    target: str | None  # None leaves the state as it is
    event: str
    note: str = ""
    automatic: bool = False  # the server makes this move, so no refusal suggests it


@dataclass(frozen=True, slots=True)
class Lifecycle:
    subject: str
    moves: Mapping[str, Move]

    @property
    def states(self) -> list[str]:
        return list(dict.fromkeys(move.target for move in self.moves.values() if move.target))

    def check_state(self, state: str | None, *, field: str = "state") -> None:
        """For a list's filter, where a misspelt state would otherwise look like an empty list."""
        if state is not None and state not in self.states:
            raise InvalidError(
                f"A {self.subject} has no such {field}.", field=field, hint=f"Use one of {', '.join(self.states)}."
            )

    def allows(self, state: str, command: str) -> bool:
        return state in self.moves[command].sources

    def commands_from(self, state: str) -> list[str]:
        return [command for command, move in self.moves.items() if state in move.sources and not move.automatic]

    def after(self, state: str, command: str) -> str:
        """The state in which the command leaves the subject. Raises if the table has no such move."""
        if not self.allows(state, command):
            allowed = ", ".join(self.commands_from(state)) or "nothing"
            raise IllegalTransitionError(
                f"The {self.subject} is {state}, which does not allow {command}. Allowed from {state}: {allowed}."
            )
        return self.moves[command].target or state

    def markdown(self) -> str:
        rows = ["| Command | From | To | Event | Notes |", "|---|---|---|---|---|"]
        for command, move in self.moves.items():
            cells = f"`{command}`", ", ".join(move.sources), move.target or "the same", f"`{move.event}`", move.note
            rows.append(f"| {' | '.join(cells)} |")
        return "\n".join(rows)
