"""A witness over HTTP. The server is the standard library's, so that it runs from the slim package."""

import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from factbus.cli.output import note
from factbus.errors import InvalidError, UnavailableError
from factbus.features.witnessing.witness import Answer, Witness
from factbus.proofs.witness_protocol import ADD_CHECKPOINT, ADD_HANDOVERS, AddCheckpoint

MAX_BODY_BYTES = 2**18
MAX_CONNECTIONS = 256

_MONITORING = re.compile(r"/([0-9a-f]{64})/checkpoint")
_NOT_FOUND = Answer(404, "This is a witness: see c2sp.org/tlog-witness.\n")


class WitnessServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host: str, port: int, rules: Witness) -> None:
        self.rules = rules
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            hint = "Choose another address with --listen."
            raise UnavailableError(f"Cannot listen on {host}:{port}: {error.strerror}.", hint=hint) from None

    def verify_request(self, *_: object) -> bool:
        return threading.active_count() <= MAX_CONNECTIONS

    def handle_error(self, *_: object) -> None:
        if not isinstance(error := sys.exception(), ConnectionError):
            note(f"A request failed: {error!r}")


class _Handler(BaseHTTPRequestHandler):
    server: WitnessServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def do_GET(self) -> None:
        match = _MONITORING.fullmatch(self.path)
        self._send(self.server.rules.last_cosigned(match[1]) if match else _NOT_FOUND)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch("[0-9]{1,18}", length) or int(length) > MAX_BODY_BYTES:
            self.close_connection = True
            self._send(Answer(413 if length else 411, f"Give a Content-Length of at most {MAX_BODY_BYTES:,}.\n"))
        else:
            self._send(self._answer(self.rfile.read(int(length))))

    def _answer(self, body: bytes) -> Answer:
        try:
            if self.path == ADD_CHECKPOINT:
                return self.server.rules.add_checkpoint(AddCheckpoint.parse(body))
            if self.path == ADD_HANDOVERS:
                return self.server.rules.add_handovers(msgspec.json.decode(body, type=list[str]))
        except InvalidError as error:
            return Answer(400, f"{error.message}\n")
        except ValueError:
            return Answer(400, "Handovers are sent as a JSON list of notes.\n")
        except OSError as error:
            note(f"Nothing was cosigned, since the state could not be saved: {error.strerror}.")
            return Answer(503, "The witness could not save its state.\n")
        return _NOT_FOUND

    def _send(self, answer: Answer) -> None:
        body = answer.body.encode()
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """The witness prints lines of its own."""
