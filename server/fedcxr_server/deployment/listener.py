"""Serving the gateway over TLS from a thread, beside the run."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from fedcxr.config.kit import Endpoint
from fedcxr.errors import ConfigError
from fedcxr_server.deployment.gateway import Gateway
from fedcxr_server.deployment.kit import ServerKit


@contextmanager
def listening(gateway: Gateway, kit: ServerKit, where: Endpoint) -> Iterator[ssl.SSLContext]:
    """Yields the TLS context, into which a renewed certificate can be loaded."""
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        ssl_certfile=kit.identity_file,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        server_header=False,
        timeout_keep_alive=60,
    )
    try:
        config.load()
    except (ssl.SSLError, FileNotFoundError):
        raise ConfigError(
            f"{kit.identity_file} is missing or damaged. Run `fedcxr provision --renew`."
        ) from None
    try:
        family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
        port = socket.create_server(where, family=family, dualstack_ipv6=where.host == "::")
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise ConfigError(
            f"Cannot listen on {where}: {reason}. Free it, or give --listen."
        ) from None
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([port],), daemon=True)
    thread.start()
    try:
        assert config.ssl is not None
        yield config.ssl
    finally:
        gateway.close()
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)  # Calls may be cut short.
        server.should_exit = server.force_exit = True
        thread.join(5)
