import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from factbus.cli.evidence_files import replacing

KILLED_WHILE_WRITING = """
import os, pathlib, sys
from factbus.cli.evidence_files import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"kim@example.test")
    file.flush()
    os.kill(os.getpid(), 9)
"""


def test_a_killed_command_leaves_no_draft_and_keeps_the_earlier_file(tmp_path):
    (out := tmp_path / "export.zip").write_bytes(b"earlier")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, out], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {"export.zip": b"earlier"}


@pytest.mark.parametrize("can_link", [True, False])
def test_a_finished_file_is_private_and_replaces_the_earlier_one(tmp_path, monkeypatch, can_link):
    if not can_link:
        monkeypatch.setattr(os, "O_TMPFILE", 0, raising=False)
    (out := tmp_path / "export.zip").write_bytes(b"earlier")
    with replacing(out) as file:
        file.write(b"later")
        file.flush()
        assert Path(file.name).stat().st_size == len(b"later")
        assert list(tmp_path.iterdir()) == [out]
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {"export.zip": b"later"}
    assert out.stat().st_mode & 0o777 == 0o600
