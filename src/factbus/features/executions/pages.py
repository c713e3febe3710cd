"""Runs, and each one as a timeline."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from factbus.api.queries import MAX_LIMIT, PageRequest
from factbus.events.subjects import actor_id
from factbus.features.approvals.api import approvals
from factbus.features.executions import api
from factbus.features.executions.reading import cost_in_words
from factbus.features.executions.sentences import access_verb, quoted, ruling, thing
from factbus.features.policies import api as policies
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages, if_allowed

STEPS_SHOWN = 200

_QUOTED_POLICY = re.compile(r"(?<=the policy )“[^”]+”")

pages = Pages("/console/executions", MenuEntry(20, "Executions", "executions", "audit:read"))


@pages.show()
async def show_executions(ctx: PageContext) -> Html:
    query = api.ExecutionQuery(ctx.page.limit, ctx.page.cursor, ctx.query.get("actor"))
    return ctx.render("executions", page=await ctx.services.call(api.LIST, ctx.principal, query))


@pages.show("/run")
async def show_execution(ctx: PageContext) -> Html:
    """The id is in the query, since a producer's ids may hold anything that a path would lose."""
    run = await ctx.services.call(api.GET, ctx.principal, ctx.query.get("id", ""))
    place = {step.seq: index for index, step in enumerate(run.steps)}
    gaps_after: defaultdict[int | None, list[api.Gap]] = defaultdict(list)
    for gap in run.gaps:
        gaps_after[max(gap.seqs, key=lambda seq: place.get(seq, -1), default=None)].append(gap)
    accesses_of: defaultdict[int | None, list[api.RunAccess]] = defaultdict(list)
    for access in run.accesses:
        accesses_of[access.step_seq].append(access)
    first = ctx.position("cursor") or 0
    shown = run.steps[first : first + STEPS_SHOWN]
    seqs = {step.seq for step in shown}
    operations = [operation for operation in run.operations if not seqs.isdisjoint(operation.seqs)]
    # No step names an approval until it is decided.
    undecided = approvals.ApprovalQuery(status="pending", execution_id=run.id)
    waiting = await if_allowed(ctx.services.call(approvals.LIST, ctx.principal, undecided))
    return ctx.render(
        "execution",
        waiting=waiting.items if waiting else [],
        run=run,
        steps=shown,
        actors=_actors(run),
        with_policy_names=await _policy_namer(ctx),
        map_origin=run.accesses[0].origin if run.accesses else actor_id(run.actor_id or run.id),
        gaps_after=gaps_after,
        accesses_of=accesses_of,
        touched=Counter((each.resource_kind, each.mode, each.resource) for each in run.accesses).most_common(),
        operations=[each for each in operations if _has_more_to_say(each)],
        cursor=first + STEPS_SHOWN if first + STEPS_SHOWN < len(run.steps) else None,
        access_verb=access_verb,
        cost_in_words=cost_in_words,
        ruling_in_words=ruling,
        thing=thing,
    )


async def _policy_namer(ctx: PageContext) -> Callable[[str], str]:
    """Puts a policy's present name in place of its id, for a reader who may see policies."""
    known = await if_allowed(ctx.services.call(policies.LIST, ctx.principal, PageRequest(limit=MAX_LIMIT)))
    names = {quoted(policy.id): quoted(policy.name) for policy in known.items} if known else {}
    return partial(_QUOTED_POLICY.sub, lambda id: f"now called {names[id[0]]}" if id[0] in names else id[0])


def _actors(run: api.Timeline) -> list[tuple[str, str]]:
    """Each with the page that lists its work.

    Whoever approved a step did not run it. Some subagents are named only by their costs, and so have no runs.
    """
    acting = [run.actor_id, *(step.actor.id for step in run.steps if step.actor and step.type != "approval.recorded")]
    found: dict[str, tuple[str, str]] = {}
    for names, page in ((acting, "executions"), ([cost.agent for cost in run.costs], "events")):
        for name in filter(None, names):
            found.setdefault(actor_id(name), (name, page))
    return list(found.values())


def _has_more_to_say(operation: api.ToolOperation) -> bool:
    """A coding agent makes hundreds of plain calls, which the timeline tells in full."""
    attempts = operation.attempts
    is_plain = operation.outcome == "succeeded" and len(attempts) == 1 and not operation.approvals
    return not is_plain or bool(attempts[0].effects or attempts[0].policy_decision)
