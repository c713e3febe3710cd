"""Short-lived values that a browser or a command carries for us, so that nothing is stored for a stranger."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime, timedelta
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidTag

from factbus.errors import ForbiddenError
from factbus.server.services import Services

T = TypeVar("T", bound=msgspec.Struct)

TIME_TO_SIGN_IN = timedelta(minutes=10)


class SignInExpiredError(ForbiddenError):
    code = "sign_in_expired"
    hint = "Start signing in again."


def seal(services: Services, value: msgspec.Struct) -> str:
    plain = msgspec.json.encode((services.clock.now() + TIME_TO_SIGN_IN, value))
    return urlsafe_b64encode(services.store.vault.encrypt(plain, purpose=_purpose(type(value)))).decode().rstrip("=")


def unseal(services: Services, sealed: str, shape: type[T]) -> T:
    try:
        plain = services.store.vault.decrypt(urlsafe_b64decode(f"{sealed}=="), purpose=_purpose(shape))
    except (InvalidTag, ValueError):
        raise SignInExpiredError(
            "This sign-in was not started here, or has already been used, so nothing was done."
        ) from None
    ends, value = msgspec.json.decode(plain, type=tuple[datetime, msgspec.Raw])
    if ends <= services.clock.now():
        raise SignInExpiredError("This sign-in was not finished within ten minutes.")
    return msgspec.json.decode(value, type=shape)


def _purpose(shape: type) -> str:
    return f"sso/{shape.__name__}"
