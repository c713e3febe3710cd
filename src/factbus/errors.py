"""Errors with a stable code and a next step. Each edge maps the families here to its own statuses."""


class FactbusError(Exception):
    """Something was refused or failed. The text never repeats a payload or a secret."""

    code = "failed"
    hint: str | None = None

    def __init__(
        self, message: str, *, field: str | None = None, hint: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        self.hint = hint or self.hint
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message

    def __reduce__(self) -> tuple[object, ...]:
        """To pickle without calling `__init__`, whose parameters differ between subclasses."""
        return type(self).__new__, (type(self), *self.args), self.__dict__

    def describe(self) -> dict[str, str]:
        """The error as it travels in an answer."""
        parts = {"code": self.code, "message": self.message, "field": self.field, "hint": self.hint}
        return {name: part for name, part in parts.items() if part}


class InvalidError(FactbusError):
    code = "invalid"


class UnauthenticatedError(FactbusError):
    code = "unauthenticated"


class ForbiddenError(FactbusError):
    code = "forbidden"


class NotFoundError(FactbusError):
    code = "not_found"


class ConflictError(FactbusError):
    code = "conflict"


class PreconditionFailedError(FactbusError):
    code = "precondition_failed"


class TooLargeError(FactbusError):
    code = "too_large"


class UnavailableError(FactbusError):
    """The same request may well succeed later."""

    code = "unavailable"
    retry_after_seconds = 1


class RateLimitedError(UnavailableError):
    code = "rate_limited"


class MissingExtraError(FactbusError):
    code = "missing_extra"

    def __init__(self, extra: str, needed_for: str) -> None:
        super().__init__(
            f"{needed_for} needs the `{extra}` extra.",
            hint=f"Install it from the factbus checkout with: pip install '.[{extra}]'",
        )


HTTP_STATUSES: dict[type[FactbusError], int] = {
    InvalidError: 400,
    UnauthenticatedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    PreconditionFailedError: 412,
    TooLargeError: 413,
    RateLimitedError: 429,
    UnavailableError: 503,
}
