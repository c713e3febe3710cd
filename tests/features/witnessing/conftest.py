import socket
import threading
from contextlib import suppress

import pytest

from factbus.features.witnessing.serving import WitnessServer
from factbus.features.witnessing.state import WitnessFolder
from factbus.features.witnessing.witness import Witness
from factbus.proofs.notes import VerifierKey


class RunningWitness:
    """What `factbus witness` runs, on a thread. It keeps its port across restarts."""

    def __init__(self, state):
        self.state = state
        self.port = 0
        self.notices = []
        self._server = None

    def start(self, *log_keys):
        self.stop()
        self.folder = WitnessFolder(self.state, self.state.name)
        rules = Witness(self.folder, [VerifierKey.parse(str(key)) for key in log_keys], self.notices.append)
        self._server = WitnessServer("127.0.0.1", self.port, rules)
        self.port, self.key = self._server.server_port, self.folder.cosigner.key
        self.url = f"http://127.0.0.1:{self.port}"
        self.option = f"{self.url}={self.key}"
        self._connections, accept = [], self._server.get_request

        def remember():
            self._connections.append(accept())
            return self._connections[-1]

        self._server.get_request = remember
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            for connection, _ in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            self._server = None


@pytest.fixture
def start_witness(tmp_path):
    started = []

    def start(name, *log_keys):
        started.append(RunningWitness(tmp_path / name))
        return started[-1].start(*log_keys)

    yield start
    for witness in started:
        witness.stop()
