"""`factbus listen`."""

import signal
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import msgspec

from factbus.access.roles import Role
from factbus.cli import UsageError
from factbus.cli.operator import call
from factbus.cli.options import Json, new_app
from factbus.cli.output import note, print_json, say
from factbus.errors import FactbusError
from factbus.events.signatures import new_secret, verify_webhook
from factbus.features.webhooks import api
from factbus.features.webhooks.cli.subscriptions import MatchSourcesOption, SubscribedTypesOption

MAX_BODY_BYTES = 2**20

_FORWARDED = ("content-type", "webhook-", "x-olivares-")

app = new_app("listen")


@app.default
def listen(
    *,
    type: SubscribedTypesOption = None,
    source: MatchSourcesOption = None,
    role: Role = "auditor",
    forward_to: str | None = None,
    secret: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    json: Json = False,
) -> None:
    """Receive webhooks on this machine and check their signatures, under a subscription that lasts until you stop.

    The server must be allowed to call this machine, as with `factbus serve --allow-endpoint 127.0.0.1/32`.

    Args:
        type: An event type or a wildcard. Repeatable. By default, all.
        source: Only events from this source. Repeatable.
        role: The subscription's role.
        forward_to: Pass each request on to this URL as it came. Its answer decides whether the event is retried.
        secret: The signing secret, if the program that you forward to already has one.
        host: The address to listen on, at which the server can reach this machine.
        port: The port to listen on. By default, any that is free.
    """
    if forward_to and urlsplit(forward_to).scheme not in ("http", "https"):
        raise UsageError("--forward-to is not a URL.", hint="Write it like http://localhost:8000/hooks.")
    if not 0 <= port < 2**16:
        raise UsageError("--port must be from 0 to 65535.")
    with _Listener((host, port), secret or new_secret(), forward_to, json) as listener:
        wanted = {
            "name": f"factbus listen {listener.server_port}",
            "endpoint": f"http://{host}:{listener.server_port}/",
            "event_types": api.split_commas(type) or ["*"],
            "match_sources": api.split_commas(source),
            "role": role,
            "secret": listener.secret,
            "max_in_flight": 1,
            "timeout_seconds": 30,
            "retry_delays": ["2s", "10s", "1m"],
        }
        signal.signal(signal.SIGTERM, lambda *_: listener.stop())
        try:
            subscription = call(api.CREATE, body=wanted)
        except FactbusError as error:
            if error.code == "address_refused":
                error.hint = f"Start the server with --allow-endpoint {host}/32, or use `factbus tail`."
            raise
        try:
            note(f"Listening at {wanted['endpoint']} until Ctrl-C. The signing secret is {listener.secret}")
            with suppress(KeyboardInterrupt):
                listener.serve_forever(0.1)
        finally:
            call(api.DELETE, subscription.id)


class _Listener(ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int], secret: str, forward_to: str | None, json: bool) -> None:
        super().__init__(address, _Handler)
        self.secret = secret
        self._forward_to = forward_to
        self._json = json
        self._client = httpx.Client(timeout=25, trust_env=False)

    def stop(self) -> None:
        threading.Thread(target=self.shutdown).start()  # it waits for the serving thread, which may be this one

    def receive(self, body: bytes, headers: dict[str, str]) -> int:
        try:
            event = verify_webhook(body, headers, self.secret)
        except FactbusError as error:
            note(f"Rejected a request: {error.message}")
            return 401
        status, forwarding = self._forward(self._forward_to, body, headers) if self._forward_to else (200, "")
        try:
            if self._json:
                print_json(msgspec.json.decode(body), line=True)
            else:
                say(f"#{event.seq} ", (event.type, "bold"), f" {event.id} ", ("signature valid", "green"), forwarding)
        except BrokenPipeError:
            self.stop()
        return status

    def _forward(self, url: str, body: bytes, headers: dict[str, str]) -> tuple[int, str]:
        passed = {name: value for name, value in headers.items() if name.lower().startswith(_FORWARDED)}
        try:
            status = self._client.post(url, content=body, headers=passed).status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            note(f"Could not forward to {url}: {error}")
            return 502, ", not forwarded"
        if status == 410:
            note("A 410 disables the subscription. Start this command again to get more events.")
        return status, f", forwarded: {status}"


class _Handler(BaseHTTPRequestHandler):
    server: _Listener

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) <= MAX_BODY_BYTES:
            self.send_response(self.server.receive(self.rfile.read(int(length)), dict(self.headers)))
        else:
            self.send_response(400)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """The listener prints a line of its own."""
