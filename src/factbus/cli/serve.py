"""`factbus serve`."""

import asyncio
import ctypes
import gc
import os
import platform
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import structlog
import uvloop
from cyclopts import App, ArgumentCollection, Parameter
from cyclopts.config import Dict, Env

from factbus.cli import UsageError
from factbus.cli.installation import read_config
from factbus.cli.options import Json, new_app
from factbus.cli.output import print_json, say
from factbus.errors import InvalidError, UnavailableError
from factbus.server.console.sessions import sign_in_link
from factbus.server.feature import load_features
from factbus.server.logs import configure_logs
from factbus.server.running import run_server
from factbus.server.services import Services
from factbus.server.settings import Settings
from factbus.server.threads import FairExecutor
from factbus.server.workers.cores import default_processes
from factbus.server.workers.processes import WorkerProcess, forked_workers
from factbus.store.files import OWNER_TOKEN_FILE

SHUTDOWN_SECONDS = 40
_MALLOC_THRESHOLDS = {-1: 4 * 2**20, -3: 2**20}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD

app = new_app("serve")


@app.default
def serve(
    *,
    settings: Annotated[Settings | None, Parameter(name="*")] = None,
    config: Path | None = None,
    json: Json = False,
) -> None:
    """Run the server until SIGTERM or Ctrl-C. Each option is also `FACTBUS_<NAME>`, and a key in the file.

    Args:
        config: A TOML file of options, such as `listen = "0.0.0.0:4318"`. Flags and the environment override it.
    """
    settings = settings or Settings()
    try:
        settings.check()
    except InvalidError as error:
        raise UsageError(error.message, field=error.field, hint=error.hint) from None
    configure_logs(settings.log_level)
    _run(settings, json=json)


def _run(settings: Settings, *, json: bool) -> None:
    load_features()  # before forking, so that the workers share the modules
    with forked_workers((settings.workers or default_processes()) - 1) as workers:
        uvloop.run(_serve(settings, workers, json=json))


async def _serve(settings: Settings, workers: list[WorkerProcess], *, json: bool) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().set_default_executor(FairExecutor())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with run_server(settings, workers=workers) as services:
        _tune_interpreter()
        with suppress(OSError):  # its output may go to a disk that is full
            await _greet(services, json=json)
        await stopping.wait()
        # A frozen database would hold the threads that wait on it, and so the process, for ever.
        watchdog = threading.Timer(SHUTDOWN_SECONDS, _abandon_shutdown)
        watchdog.daemon = True
        watchdog.start()


def _abandon_shutdown() -> None:
    structlog.get_logger().error("shutdown_abandoned")
    os._exit(1)


def _tune_interpreter() -> None:
    # The writer lets go of the GIL at each call into the database, and would wait 5 ms each time to get it back.
    sys.setswitchinterval(0.0002)
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":  # which, once it has freed one large body, would keep the next ones' memory
        for parameter, size in _MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(parameter, size)


async def _greet(services: Services, *, json: bool) -> None:
    folder, console = services.settings.folder, services.public_url
    if services.is_new:
        with suppress(UnavailableError):  # the server is already serving, and a link is not worth stopping it for
            owner = await services.authenticator.authenticate(f"Bearer {(folder / OWNER_TOKEN_FILE).read_text()}")
            console = await sign_in_link(services, owner)
    if json:
        print_json(
            {"url": services.url, "grpc": services.grpc_address, "data": str(folder), "console": console}, line=True
        )
    else:
        grpc = f", and for gRPC on {services.grpc_address}" if services.grpc_address else ""
        say(f"factbus is listening on {services.url}{grpc}. Its data is in {folder}")
        if services.is_new:
            say(f"The owner's token is in {OWNER_TOKEN_FILE} there. Keep a copy of {services.settings.master_key_file}")
        if console != services.public_url:
            say(f"Sign in to the console with this link, which works once, within an hour: {console}")
    sys.stdout.flush()


def _read_environment_then_file(_app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Fill in what the command line left out."""
    Env("FACTBUS_", command=False)(app, commands, arguments)
    file, _, _ = arguments.match("--config")
    if file.tokens:
        options = read_config(Path(file.tokens[0].value).expanduser())
        if isinstance(delays := options.get("retry-delays"), list):
            options["retry-delays"] = ",".join(map(str, delays))
        Dict(options, source=file.tokens[0].value, use_commands_as_keys=False)(app, commands, arguments)


app.config = [_read_environment_then_file]
