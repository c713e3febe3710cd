"""The tutorial's commands, typed into a shell in order, print what the tutorial shows."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.manual import manual_page

PAGE = manual_page("tutorial")
UUID = r"[0-9a-f]{8}-[0-9a-f-]{27}"
# Ids, times, ports and positions in the log differ on each run. Token counts, costs and digests do not.
VARYING = rf"…|{UUID}|\d{{4}}-\d\d-\d\d [\d:]+Z|(?<=factbus/)[0-9a-f]{{16}}|(?<=[:# ])\d{{1,5}}(?=, |[./ ]|$)"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def shows(shown, printed):
    return all(re.search(".*".join(map(re.escape, re.split(VARYING, line))), printed) for line in shown.splitlines())


class Terminal:
    """A command that is left running."""

    def __init__(self, process, screen):
        self.process, self.screen, self.printed = process, screen, ""

    def read_until(self, shown):
        while not shows(shown, self.printed):
            assert select.select([self.screen], [], [], 60)[0], self.printed
            more = self.screen.read(65536)
            assert more, self.printed
            self.printed += more.decode()


@contextmanager
def terminal(command, **where):
    ours, theirs = pty.openpty()  # the server prints its sign-in link only to a terminal
    process = subprocess.Popen(["bash", "-c", command], stdout=theirs, stderr=theirs, start_new_session=True, **where)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as screen:
        try:
            yield Terminal(process, screen)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # SIGINT is ignored in a job started with `&`
            process.wait()


def test_the_tutorial_does_what_it_says(tmp_path):
    (tmp_path / "agent.py").write_text(*blocks("python"))
    (tmp_path / "call.json").write_text(*blocks("json"))
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "TERM": "dumb",
        "FACTBUS_LISTEN": "127.0.0.1:0",
        "FACTBUS_GRPC_LISTEN": "off",
    }
    running = []
    with ExitStack() as stack:
        for step in re.split(r"^\$ ", "".join(blocks("console")), flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            if command.endswith("# leave this running"):
                running.append(stack.enter_context(terminal(command, cwd=tmp_path, env=env)))
                running[-1].read_until(shown)
                env.setdefault("FACTBUS_URL", re.search(r"listening on (\S+)\.", running[0].printed)[1])
                continue
            # The reader pastes the id that the gate printed.
            command = re.sub(UUID, lambda _: re.search(UUID, running[-1].printed)[0], command)
            ran = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=env, capture_output=True, text=True)
            printed = ran.stdout + ran.stderr
            assert (shows(shown, printed), ran.returncode) == (True, int(shown.startswith("Invalid"))), printed

        _server, receiver, gate = running
        assert gate.process.wait() == 0
        receiver.read_until(*blocks("text"))
