"""A private PgBouncer in front of a `PostgresServer`, with its default settings but for the pool's mode and size."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.postgres import USER, spare_port, wait_until_it_answers

HOW_TO_GET = "PgBouncer is not installed. On Debian or Ubuntu: apt-get install pgbouncer"

_POOL_SIZES = {"session": 50, "transaction": 20}  # in session mode each server holds 12
_SETTINGS = """
[databases]
* = host=127.0.0.1 port={postgres_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = {mode}
default_pool_size = {size}
"""


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


class PgBouncer:
    """Runs within `with PgBouncer(postgres, "transaction") as pooler`."""

    def __init__(self, postgres, mode):
        self.folder = Path(tempfile.mkdtemp(prefix="factbus-pgbouncer-"))
        self.port = spare_port()
        self._settings = _SETTINGS.format(
            postgres_port=postgres.port, port=self.port, mode=mode, size=_POOL_SIZES[mode]
        )

    def __enter__(self):
        (self.folder / "pgbouncer.ini").write_text(self._settings)
        (self.folder / "users.txt").write_text('"factbus" ""\n')
        if USER:
            shutil.chown(self.folder, USER)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://factbus@127.0.0.1:{self.port}/{database}"

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [find_pgbouncer(), "pgbouncer.ini"]
            self._process = subprocess.Popen(command, cwd=self.folder, user=USER, stdout=log, stderr=log)
        wait_until_it_answers(self.url(), self._process, self.folder / "log")

    def crash(self):
        self._process.kill()
        self._process.wait()
