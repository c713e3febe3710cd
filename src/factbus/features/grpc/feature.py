"""The gRPC listener: connectors and OTLP."""

from contextlib import AbstractAsyncContextManager, nullcontext

from factbus.server.feature import Feature
from factbus.server.services import Services


def serve(services: Services) -> AbstractAsyncContextManager[None]:
    if not (address := services.settings.grpc_address):
        return nullcontext()
    from factbus.features.grpc.listener import listen  # a server without it is spared gRPC's threads and memory

    return listen(services, *address)


async def start(services: Services) -> None:
    services.listeners.append(serve)


FEATURE = Feature(start=start)
