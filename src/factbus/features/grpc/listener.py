"""Binding the gRPC port, with TLS and client certificates where they are set."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from factbus.errors import FactbusError
from factbus.features.grpc.methods import handlers
from factbus.features.telemetry.otlp.limits import MAX_EXPORT_BYTES
from factbus.server.services import Services
from factbus.server.settings import Settings

DRAIN_SECONDS = 5

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would bind the same port and silently take half of the calls
    ("grpc.max_receive_message_length", MAX_EXPORT_BYTES),
    ("grpc.keepalive_time_ms", 300_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
)


@asynccontextmanager
async def listen(services: Services, host: str, port: int) -> AsyncIterator[None]:
    host = f"[{host}]" if ":" in host else host
    server = grpc.aio.server(handlers=handlers(services), options=_OPTIONS)
    try:
        if credentials := _credentials(services.settings):
            port = server.add_secure_port(f"{host}:{port}", credentials)
        else:
            port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        also = ", or the TLS files are not a matching set in PEM" if services.settings.tls_cert else ""
        raise FactbusError(
            f"Cannot listen for gRPC on {host}:{port}: the address is in use or not this machine's{also}.",
            field="grpc-listen",
            hint="Choose another address with --grpc-listen, or turn it `off`.",
        ) from None
    await server.start()
    services.grpc_address = f"{host}:{port}"
    try:
        yield
    finally:
        await server.stop(DRAIN_SECONDS)


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
    return grpc.ssl_server_credentials([pair], root_certificates=authority, require_client_auth=authority is not None)
