"""The commands that `POST /work-items/{id}/transitions` takes, told apart by their `command`."""

from typing import Literal

from msgspec import UNSET, UnsetType

from factbus.api.bodies import Body, Name
from factbus.features.work.api.fields import Fence, Hash, Id, Key, LongText, Note, Priority, Title, Who


class NewCriterion(Body, frozen=True, kw_only=True):
    statement: Note | None = None  # its key, unless given
    key: Key | None = None
    required: bool = True


class Command(Body, frozen=True, kw_only=True, tag_field="command"):
    """With a `fence`, a command is a holder's: it is refused unless that lease is still live."""

    fence: Fence | None = None
    holder_sid: Name | None = None
    reason: Note | None = None

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)


class UpdateItem(Command, frozen=True, kw_only=True, tag="item.update"):
    title: Title | UnsetType = UNSET
    brief_md: LongText | UnsetType | None = UNSET
    priority: Priority | UnsetType = UNSET


class ReadyItem(Command, frozen=True, tag="item.ready"):
    pass


class UnblockItem(Command, frozen=True, tag="item.unblock"):
    pass


class BlockItem(Command, frozen=True, tag="item.block"):
    pass


class SubmitItem(Command, frozen=True, tag="item.submit"):
    pass


class CompleteItem(Command, frozen=True, tag="item.complete"):
    pass


class FailItem(Command, frozen=True, tag="item.fail"):
    pass


class CancelItem(Command, frozen=True, tag="item.cancel"):
    pass


class ArchiveItem(Command, frozen=True, tag="item.archive"):
    pass


class AssignItem(Command, frozen=True, kw_only=True, tag="item.assign"):
    owner: Who | None


class AddDependency(Command, frozen=True, kw_only=True, tag="dependency.add"):
    depends_on: Id


class RemoveDependency(Command, frozen=True, kw_only=True, tag="dependency.remove"):
    depends_on: Id


class AddCriterion(Command, frozen=True, kw_only=True, tag="acceptance.add"):
    statement: Note | None = None
    key: Key | None = None
    required: bool = True


class UpdateCriterion(Command, frozen=True, kw_only=True, tag="acceptance.update"):
    key: Key
    statement: Note | None = None
    required: bool | None = None


class EvaluateCriterion(Command, frozen=True, kw_only=True, tag="acceptance.evaluate"):
    key: Key
    state: Literal["passed", "failed", "waived"]
    evidence_ref: Note | None = None
    evidence_hash: Hash | None = None
    decision_id: Id | None = None


class SetDecision(Command, frozen=True, kw_only=True, tag="decision.set"):
    key: Key
    statement: Note
    rationale: Note | None = None


class SupersedeDecision(SetDecision, frozen=True, tag="decision.supersede"):
    pass


class RevokeDecision(Command, frozen=True, kw_only=True, tag="decision.revoke"):
    key: Key


Transition = (
    UpdateItem
    | ReadyItem
    | UnblockItem
    | BlockItem
    | SubmitItem
    | CompleteItem
    | FailItem
    | CancelItem
    | ArchiveItem
    | AssignItem
    | AddDependency
    | RemoveDependency
    | AddCriterion
    | UpdateCriterion
    | EvaluateCriterion
    | SetDecision
    | SupersedeDecision
    | RevokeDecision
)
