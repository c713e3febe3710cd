"""`make agents`: install Claude Code, Codex and Gemini CLI, and run each against factbus and a mock provider.

Installing needs npm and its registry. Everything after that runs in a Linux network namespace that has only loopback.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.agents.drivers import DRIVERS
from tests.agents.scenario import FILES_SERVER, FILES_SERVER_VERSION, run_scenario


def install(folder, names, latest):
    packages = [f"{DRIVERS[name].package}@{'latest' if latest else DRIVERS[name].version}" for name in names]
    packages.append(f"{FILES_SERVER}@{'latest' if latest else FILES_SERVER_VERSION}")
    subprocess.run(["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", *packages], check=True)


def run_isolated(scratch, names):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network namespace has more than loopback, so no agent was run.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    failed = False
    for name in names:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=scratch))
        agent = DRIVERS[name](scratch, folder)
        print(f"{name} {agent.installed_version}: its home and the logs are in {folder}", flush=True)
        for subject, found, wanted in run_scenario(agent):
            failed |= found != wanted
            verdict = f"ok      {subject}: {found}" if found == wanted else f"FAILED  {subject}: {found}, not {wanted}"
            print(f"  {verdict}", flush=True)
    return int(failed)


parser = argparse.ArgumentParser(prog="make agents ARGS=...")
parser.add_argument("--only", choices=DRIVERS, action="append", help="run this agent alone; repeatable")
parser.add_argument("--latest", action="store_true", help="install the newest versions, not those last checked")
parser.add_argument("--scratch", type=Path, help="the folder to install in, to use it again")
parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()
scratch = (options.scratch or Path(tempfile.mkdtemp(prefix="factbus-agents-"))).resolve()
names = options.only or list(DRIVERS)

if options.isolated:
    sys.exit(run_isolated(scratch, names))
install(scratch, names, options.latest)
again = [sys.executable, "-m", "tests.agents", *sys.argv[1:], "--scratch", scratch, "--isolated"]
sys.exit(subprocess.run(["unshare", "--user", "--map-root-user", "--net", *again]).returncode)
