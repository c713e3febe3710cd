"""A wall clock that can be stepped, for the processes that are started under it and for no others."""

import atexit
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HOW_TO_GET = "There is no C compiler. On Debian or Ubuntu: apt-get install gcc libc6-dev"


class SteppedClock:
    """Within `with SteppedClock() as clock`, start a command behind `clock.prefix`."""

    def __enter__(self):
        self.file = _shared_file(".offset")
        self.set(0)
        self.prefix = ("env", f"LD_PRELOAD={clock_library()}", f"STEPPED_CLOCK={self.file}")
        return self

    def __exit__(self, *_):
        self.file.unlink()

    def set(self, offset_seconds):
        """Be this far ahead of the machine's clock, from now on."""
        with self.file.open("r+b") as file:
            file.write(struct.pack("q", round(offset_seconds)))


@cache
def clock_library():
    atexit.register((library := _shared_file(".so")).unlink)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("stepped_clock.c")], check=True)
    library.chmod(0o755)
    return library


def _shared_file(suffix):
    """PostgreSQL may run as another user."""
    with tempfile.NamedTemporaryFile(prefix="factbus-clock-", suffix=suffix, delete=False) as file:
        (path := Path(file.name)).chmod(0o644)
    return path
