"""`factbus whois`."""

from factbus.cli.operator import call
from factbus.cli.options import Json, new_app
from factbus.cli.output import show
from factbus.features.privacy import api

app = new_app("whois")


@app.default
def whois(pseudonym: str, *, json: Json = False) -> None:
    """Show whom a pseudonym in the log stands for. Asking is put on the record.

    Args:
        pseudonym: A human actor's id or a tokenised field, which starts with `tok_`.
    """
    answer = call(api.RESOLVE, pseudonym)
    show(answer, answer.identity, json=json)
