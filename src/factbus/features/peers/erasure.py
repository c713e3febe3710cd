"""Removing a person from bindings. A peer's words are messages, which are erased with the others."""

from msgspec.structs import replace

from factbus.events.mentions import ERASED, Mentions
from factbus.features.peers.tables import BINDINGS, SPECS
from factbus.features.work.api.model import Party
from factbus.ledger.change import Change
from factbus.operations.erasure import may_mention


def erase_from_bindings(change: Change, person: str) -> None:
    mentions = Mentions(person)

    def without(party: Party) -> Party:
        return replace(party, ref=mentions.removed_from(party.ref))

    written = (BINDINGS.c[name] for name in ("started_by", "reply_to", "resolved_by", "reason", "external_id"))
    for binding in BINDINGS.all(change.tx, BINDINGS.select(change.tenant).where(may_mention(written, person))):
        author = binding.resolved_by or binding.started_by
        if binding.reason:
            binding.reason = ERASED if mentions.found_in(author.ref) else mentions.removed_from(binding.reason)
        binding.started_by, binding.reply_to = without(binding.started_by), without(binding.reply_to)
        binding.resolved_by = binding.resolved_by and without(binding.resolved_by)
        binding.external_id = binding.external_id and mentions.removed_from(binding.external_id)
        BINDINGS.save(change, binding)
    for spec in SPECS.all(change.tx, SPECS.select(change.tenant).where(may_mention([SPECS.c.inbox], person))):
        SPECS.save(change, replace(spec, inbox=without(spec.inbox)))
