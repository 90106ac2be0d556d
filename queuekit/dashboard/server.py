"""Serves the dashboard on its own."""

import errno
import os
import socket
from collections.abc import Callable

import uvicorn

from queuekit.dashboard import app, guard
from queuekit.errors import ConfigError


def listen(host: str, port: int) -> tuple[socket.socket, guard.Gate]:
    gate = guard.by_password()
    if not (gate or guard.is_loopback(host)):
        raise ConfigError(
            f"--host {host} would open the dashboard to other machines. Set {guard.PASSWORD} first."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Without a protocol, asyncio would not turn off Nagle's algorithm, and pages would lag.
        bound = socket.create_server((host.strip("[]"), port), family=family).detach()
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(f"Port {port} is in use. Choose another with --port.") from None
        known = error.errno in errno.errorcode
        reason = os.strerror(error.errno or 0) if known else "no such host"
        raise ConfigError(
            f"Cannot listen on {host}:{port} ({reason}). Check --host and --port."
        ) from None
    return listener, gate or guard.local_only


def serve(
    host: str, port: int, connection: str | None, read_only: bool, ready: Callable[[str], object]
) -> None:
    """`ready` is given the address, once the port is open."""
    listener, gate = listen(host, port)
    with listener:
        shown = f"[{host.strip('[]')}]" if ":" in host else host
        ready(f"http://{shown}:{listener.getsockname()[1]}/")
        config = uvicorn.Config(
            app.build(gate, connection, read_only),
            log_level="warning",
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(config).run([listener])
