"""A worker that replaces another. Its arguments are the numbers of its two sockets."""

import socket
import sys

from factbus.server.workers.worker import run

run(*(socket.socket(fileno=int(number)) for number in sys.argv[1:]))
