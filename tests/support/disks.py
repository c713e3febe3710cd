"""A small disk that can be filled and freed. It is a tmpfs, which only root can mount."""

import errno
import shutil
import subprocess
import tempfile
from pathlib import Path


class CannotMountError(Exception):
    pass


class SmallDisk:
    """Mounted at `path` within `with SmallDisk(megabytes=16) as disk`."""

    def __init__(self, *, megabytes):
        self._megabytes = megabytes

    def __enter__(self):
        self.path = Path(tempfile.mkdtemp(prefix="factbus-disk-"))
        self._filler = self.path / "filler"
        mount = ["mount", "-t", "tmpfs", "-o", f"size={self._megabytes}m", "tmpfs", self.path]
        if (mounted := subprocess.run(mount, capture_output=True, text=True, check=False)).returncode:
            self.path.rmdir()
            raise CannotMountError(f"A small disk needs the right to mount a tmpfs: {mounted.stderr.strip()}")
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()

    @property
    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self, *, leaving=0):
        """Take all the room but so many bytes. Call it again to take what has been given up since."""
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while (excess := self.free_bytes - leaving) > 0:
                    filler.write(bytes(min(excess, 2**20)))
            except OSError as error:
                if error.errno != errno.ENOSPC:  # somebody else took the last of it
                    raise

    def free(self):
        self._filler.unlink(missing_ok=True)
