"""Asking a factbus server on this machine for its rules, which the gate does before every call.

There the time goes to the HTTP client: 1.6 ms of CPU with httpx, and 0.4 ms with `http.client`. So this tries the
latter first, and leaves every answer but a rulebook to the usual client, which knows the refusals and retries.
"""

import http.client
import threading
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

import msgspec

from factbus.client.connection import Target
from factbus.client.http import UnreachableError
from factbus.features.approvals.api.decisions import GET_RULEBOOK, Rulebook
from factbus.features.approvals.client.rule_source import FETCH_SECONDS, RuleSource


def is_local(target: Target) -> bool:
    """Whether neither TLS nor a proxy is in the way."""
    url = urlsplit(target.url)
    return url.scheme == "http" and url.hostname in {"127.0.0.1", "::1", "localhost"}


class LocalRuleSource(RuleSource):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        url = urlsplit(target.url)
        self._path = url.path + GET_RULEBOOK.path
        self._direct = http.client.HTTPConnection(url.netloc, timeout=FETCH_SECONDS)
        self._direct_lock = threading.Lock()

    def _ask(self, version: str | None) -> Rulebook:
        with self._direct_lock:
            book = self._ask_directly(version) if version else None
        return book or super()._ask(version)

    def _ask_directly(self, version: str) -> Rulebook | None:
        headers = {"Authorization": f"Bearer {self._target.token}"}
        try:
            self._direct.request("GET", f"{self._path}?{urlencode({'known': version})}", headers=headers)
            response = self._direct.getresponse()
            body = response.read()
            return msgspec.json.decode(body, type=Rulebook) if response.status == HTTPStatus.OK else None
        except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
            self._direct.close()
            if isinstance(error, TimeoutError):
                raise UnreachableError(f"The server at {self._target.url} did not answer in time.") from None
            return None
