"""The image's health check: exits 0 if the server in this container is ready, with or without TLS.

It sends no token and stays on this host, so it does not check the certificate, which names the public host.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 4


def server_address() -> str:
    try:
        return urlsplit((Path(os.environ["FACTBUS_DATA"]) / "server.url").read_text().strip()).netloc
    except FileNotFoundError:  # a server that shares the folder removes it when it stops
        return os.environ["FACTBUS_LISTEN"].replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")


def main() -> str | None:
    """What is wrong, if anything. Both schemes are tried, because a flag or a file may have turned TLS on."""
    address, tls = server_address(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    for connection in (
        HTTPConnection(address, timeout=TIMEOUT_SECONDS),
        HTTPSConnection(address, timeout=TIMEOUT_SECONDS, context=tls),
    ):
        try:
            connection.request("GET", "/readyz")
            status = connection.getresponse().status
        except (OSError, HTTPException):
            continue
        return None if status == 200 else f"/readyz answered {status}."
    return f"Nothing answers at {address}."


if __name__ == "__main__":
    sys.exit(main())
