"""Erasure and pseudonyms."""

from litestar import Router, get, post
from litestar.params import FromPath, JSONBody

from factbus.features.privacy.erasure import Erase, Erased, Privacy, Pseudonym
from factbus.server.http.request import Request


@post("/erasures", status_code=200)
async def erase_person(request: Request, data: JSONBody[Erase]) -> Erased:
    """Remove every payload that names a person, and the copies made from them. Answers when it is done."""
    return await request.services[Privacy].erase(request.principal, data)


@get("/pseudonyms/{pseudonym:str}")
async def resolve_pseudonym(request: Request, pseudonym: FromPath[str]) -> Pseudonym:
    """Whom a pseudonym stands for. Asking is put on the record."""
    return await request.services[Privacy].resolve(request.principal, pseudonym)


ROUTES = [Router("/v1/privacy", tags=["privacy"], route_handlers=[erase_person, resolve_pseudonym])]
