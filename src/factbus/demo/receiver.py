"""A webhook receiver as a user would write one, except that it stumbles once on purpose."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import factbus
from factbus.errors import FactbusError
from factbus.events.event import Event

STUMBLES_ON = "effect.confirmed"


@dataclass(frozen=True)
class ReceivedWebhook:
    """A request whose signature was good, and our answer to it."""

    event: Event
    delivery_id: str
    status: int


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/events"
        self.secret = ""
        self.arrivals: list[ReceivedWebhook] = []
        self.stumble = threading.Semaphore(1)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            event = factbus.verify_webhook(body, dict(self.headers), self.server.secret)
        except FactbusError:
            status = 401
        else:
            status = 503 if event.type == STUMBLES_ON and self.server.stumble.acquire(blocking=False) else 200
            self.server.arrivals.append(ReceivedWebhook(event, self.headers["X-Olivares-Delivery"], status))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """The demo does its own telling."""
