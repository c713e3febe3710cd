"""Other people's programs that tests run."""

import os
import shutil

import pytest


def installed(program, package=None):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    if path := shutil.which(program):
        return path
    missing = f"{program} is not installed. Debian has it in the package {package or program}."
    return pytest.fail(missing) if os.environ.get("CI") else pytest.skip(missing)
