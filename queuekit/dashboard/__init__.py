"""The web dashboard, as an ASGI application. It needs the `web` extra."""

from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from queuekit.errors import ConfigError

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.types import ASGIApp

__all__ = ["create_app"]

Authorize = Callable[["Request"], "bool | Response | Awaitable[bool | Response]"]


def create_app(
    *, authorize: Authorize | None = None, read_only: bool = False, connection: str | None = None
) -> "ASGIApp":
    """The dashboard, to mount at any path. It opens no connection until it is asked for a page.

    `authorize` is given each request, and returns True to admit it, or False, or a response such
    as a redirect to a login page. Without it, QUEUE_DASHBOARD_PASSWORD must be set.
    """
    require("starlette", "jinja2")
    from queuekit.dashboard import app, guard

    gate = guard.by_callback(authorize) if authorize else guard.by_password()
    if gate is None:
        raise ConfigError(
            "A mounted dashboard must know whom to admit. Pass authorize= a function of the "
            f"request, or set {guard.PASSWORD}."
        )
    return app.build(gate, connection, read_only)


def require(*modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise ConfigError(
            f"The dashboard needs queuekit's `web` extra. Install it, or run `pip install "
            f"{' '.join(missing)}`."
        )
