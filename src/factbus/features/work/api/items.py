"""The operations on work items, and the commands that a transition takes."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from factbus.api.bodies import Body, Name
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Names, Page, PageRequest
from factbus.features.work.api.fields import Fence, Hash, LongText, LowerUuid, NoteText, Priority, ShortKey, Title, Who
from factbus.features.work.api.lifecycles import FINAL
from factbus.features.work.api.model import Transitioned, WorkDecision, WorkItem

MAX_CRITERIA = 50


class NewCriterion(Body, frozen=True, kw_only=True):
    statement: NoteText | None = None  # its key, unless given
    key: ShortKey | None = None
    required: bool = True


class NewItem(Body, frozen=True, kw_only=True):
    title: Title
    brief_md: LongText | None = None
    priority: Priority = 0
    owner: Who | None = None
    acceptance: Annotated[tuple[NewCriterion | NoteText, ...], Meta(max_length=MAX_CRITERIA)] = ()
    workspace_id: LowerUuid | None = None


class ItemQuery(PageRequest, frozen=True):
    status: Names = ()
    owner: str | None = None
    workspace_id: str | None = None
    archived: bool = False


class ItemCommand(Body, frozen=True, kw_only=True, tag_field="command"):
    """With a `fence`, a command is a holder's: it is refused unless that lease is still live."""

    fence: Fence | None = None
    holder_sid: Name | None = None
    reason: NoteText | None = None

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)


class UpdateItem(ItemCommand, frozen=True, kw_only=True, tag="item.update"):
    title: Title | UnsetType = UNSET
    brief_md: LongText | UnsetType | None = UNSET
    priority: Priority | UnsetType = UNSET


class ReadyItem(ItemCommand, frozen=True, tag="item.ready"):
    pass


class UnblockItem(ItemCommand, frozen=True, tag="item.unblock"):
    pass


class BlockItem(ItemCommand, frozen=True, tag="item.block"):
    pass


class SubmitItem(ItemCommand, frozen=True, tag="item.submit"):
    pass


class CompleteItem(ItemCommand, frozen=True, tag="item.complete"):
    pass


class FailItem(ItemCommand, frozen=True, tag="item.fail"):
    pass


class CancelItem(ItemCommand, frozen=True, tag="item.cancel"):
    pass


class ArchiveItem(ItemCommand, frozen=True, tag="item.archive"):
    pass


class AssignItem(ItemCommand, frozen=True, kw_only=True, tag="item.assign"):
    owner: Who | None


class AddDependency(ItemCommand, frozen=True, kw_only=True, tag="dependency.add"):
    depends_on: LowerUuid


class RemoveDependency(ItemCommand, frozen=True, kw_only=True, tag="dependency.remove"):
    depends_on: LowerUuid


class AddCriterion(ItemCommand, frozen=True, kw_only=True, tag="acceptance.add"):
    statement: NoteText | None = None
    key: ShortKey | None = None
    required: bool = True


class UpdateCriterion(ItemCommand, frozen=True, kw_only=True, tag="acceptance.update"):
    key: ShortKey
    statement: NoteText | None = None
    required: bool | None = None


class EvaluateCriterion(ItemCommand, frozen=True, kw_only=True, tag="acceptance.evaluate"):
    key: ShortKey
    state: Literal["passed", "failed", "waived"]
    evidence_ref: NoteText | None = None
    evidence_hash: Hash | None = None
    decision_id: LowerUuid | None = None


class SetDecision(ItemCommand, frozen=True, kw_only=True, tag="decision.set"):
    key: ShortKey
    statement: NoteText
    rationale: NoteText | None = None


class SupersedeDecision(SetDecision, frozen=True, tag="decision.supersede"):
    pass


class RevokeDecision(ItemCommand, frozen=True, kw_only=True, tag="decision.revoke"):
    key: ShortKey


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

PATH = "/v1/m/sessions/work-items"
READ, WRITE = "sessions:work:read", "sessions:work:write"

CREATE = Versioned("POST", PATH, NewItem, WorkItem, permission=WRITE, status=201)
LIST = Versioned("GET", PATH, ItemQuery, Page[WorkItem], permission=READ)
GET = Versioned("GET", f"{PATH}/{{id}}", LongPoll, WorkItem, permission=READ, until=lambda item: item.status in FINAL)
TRANSITION = Versioned("POST", f"{PATH}/{{id}}/transitions", Transition, Transitioned, permission=WRITE)
DEPENDENCIES = Versioned("GET", f"{PATH}/{{id}}/dependencies", PageRequest, Page[WorkItem], permission=READ)
DECISIONS = Versioned(
    "GET", f"{PATH}/{{id}}/decisions", PageRequest, Page[WorkDecision], permission="sessions:decision:read"
)
