"""`factbus whois`."""

from factbus.cli.operator import connect
from factbus.cli.options import Json, new_app
from factbus.cli.output import show
from factbus.client.http import segment

app = new_app("whois")


@app.default
def whois(pseudonym: str, *, json: Json = False) -> None:
    """Show whom a pseudonym in the log stands for. Asking is put on the record.

    Args:
        pseudonym: A human actor's id or a tokenised field, which starts with `tok_`.
    """
    answer = connect().get(f"/v1/privacy/pseudonyms/{segment(pseudonym)}")
    show(answer, answer["identity"], json=json)
