"""Who may ask for what. Every request passes through here, and every response."""

import base64
import hashlib
import hmac
import inspect
import ipaddress
import re
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from queuekit.dashboard import Authorize
from queuekit.errors import ConfigError
from queuekit.settings.connections import configuration

PASSWORD = "QUEUE_DASHBOARD_PASSWORD"
_SHORTEST_PASSWORD = 12
_SIGN_IN = "You may not see this page. Sign in to the application, and then load it again."
_PROXIED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Gate = Callable[[Request], Awaitable[Response | None]]
"""Gives the refusal, if there is one."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def local_only(request: Request) -> Response | None:
    """Refuse a request unless it has come straight to localhost.

    Listening on loopback is not enough: another site's name can be made to point at it, and a proxy
    can forward to it.
    """
    host = re.sub(r":\d+$", "", request.headers.get("host", ""))
    if is_loopback(host) and not any(name in request.headers for name in _PROXIED):
        return None
    return PlainTextResponse(
        f"This dashboard answers only at localhost. For another name, or a proxy, set {PASSWORD}.",
        403,
    )


def by_password() -> Gate | None:
    """HTTP Basic, with any user name. None if no password is set."""
    if not (password := configuration().values.get(PASSWORD)):
        return None
    if len(password) < _SHORTEST_PASSWORD:
        raise ConfigError(f"{PASSWORD} must have at least {_SHORTEST_PASSWORD} characters.")
    expected = hashlib.sha256(password.encode(errors="surrogateescape")).digest()

    async def gate(request: Request) -> Response | None:
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        try:
            given = base64.b64decode(encoded).partition(b":")[2]
        except ValueError:
            given = b""
        if (
            hmac.compare_digest(hashlib.sha256(given).digest(), expected)
            and scheme.lower() == "basic"
        ):
            return None
        return PlainTextResponse(
            f"Sign in with any user name, and the password in {PASSWORD}.",
            401,
            {"WWW-Authenticate": 'Basic realm="queuekit", charset="UTF-8"'},
        )

    return gate


def by_callback(authorize: Authorize) -> Gate:
    if not callable(authorize):
        raise ConfigError("authorize= takes a function that is given the request.")

    async def gate(request: Request) -> Response | None:
        verdict = await run_in_threadpool(authorize, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            if request.method == "POST" and verdict.status_code in (307, 308):
                verdict.status_code = 303  # The browser would post the form to the login page.
            return verdict
        # Only True admits: a user object or an error message that is returned by mistake must not.
        return None if verdict is True else PlainTextResponse(_SIGN_IN, 403)

    return gate


class Guard:
    def __init__(self, app: ASGIApp, gate: Gate, read_only: bool) -> None:
        self._app, self._gate, self._read_only = app, gate, read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        refusal = await self._gate(request) or self._refuse_write(request)
        if not refusal and request.method == "POST":
            request.state.queuekit_form = await _body(request)
        return await (refusal or self._app)(scope, receive, with_headers)

    def _refuse_write(self, request: Request) -> Response | None:
        if request.method in ("GET", "HEAD"):
            return None
        if self._read_only:
            return PlainTextResponse("This dashboard is read-only.", 403)
        if not _is_same_origin(request):
            return PlainTextResponse("A change must come from the dashboard's own pages.", 403)
        return None


async def _body(request: Request) -> bytes:
    try:
        return await request.body()
    except RuntimeError:  # The application's `authorize` has read it as a stream.
        return b""


def _is_same_origin(request: Request) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS and to loopback, and Origin with every POST."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    host = request.headers.get("origin", "").partition("://")[2]
    return bool(host) and host.lower() == request.headers.get("host", "").lower()
