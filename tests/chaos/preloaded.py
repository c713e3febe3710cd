"""Importing this imports what a server does, for `servers.py` to fork from."""

import gc
import pkgutil
from importlib import import_module

from litestar import Litestar

from factbus.server.feature import load_features

load_features()
Litestar(logging_config=None)  # which imports its plugins
for package in ("cli", "server", "store", "bus", "features.archive"):
    path = import_module(f"factbus.{package}").__path__
    for module in pkgutil.walk_packages(path, f"factbus.{package}."):
        if not module.name.endswith(("__main__", ".env", ".s3")):
            import_module(module.name)
gc.freeze()
