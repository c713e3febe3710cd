"""Forms that edit something stored.

- A form carries the values that it showed. Only the fields that differ from those are saved, so a value that a browser
  cannot show exactly is left as it is.
- If someone else changed the thing meanwhile, nothing is saved. The form comes back with both people's changes in it.
"""

from collections.abc import Mapping

import msgspec

from factbus.errors import ConflictError
from factbus.server.console.context import ForgedRequestError, PageContext, as_sent
from factbus.server.console.wording import spelt_out

FormValues = Mapping[str, str]
"""Each field's text. A checkbox is `true` or empty."""


class StaleFormError(ConflictError):
    code = "stale_form"
    hint = "Their changes are in the form below, with yours. Check it, and save again."


def edited_fields(ctx: PageContext, stored: FormValues) -> set[str]:
    """The fields that the sender changed. `stored` is what the form would show if it were opened now."""
    shown = _shown(ctx) or stored
    edited = {name for name in stored if ctx.form.get(name, "") != as_sent(spelt_out(shown.get(name, "")))}
    if theirs := [name for name in stored if stored[name] != shown.get(name)]:
        ctx.contested = {name: stored[name] for name in theirs if name in edited}
        merged = ctx.form | {name: stored[name] for name in theirs if name not in edited}
        ctx.form = {name: text for name, text in merged.items() if text and name != "shown"}
        names = ", ".join(f"`{name}`" for name in theirs)
        raise StaleFormError(f"Nothing was saved, because someone changed {names} after you opened this form.")
    return edited


def _shown(ctx: PageContext) -> FormValues:
    try:
        return msgspec.json.decode(ctx.form.get("shown", "{}"), type=dict[str, str])
    except msgspec.DecodeError:
        raise ForgedRequestError from None
