"""Fills a template, with what every page shows around its content."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from hashlib import blake2b
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from queuekit.admin.browsing import STATES
from queuekit.admin.overview import Overview
from queuekit.admin.snapshot import Snapshot
from queuekit.dashboard import formats, notices, parameters
from queuekit.dashboard.site import Site
from queuekit.text import PROSE, interval, plural, printable

View = tuple[str, dict[str, Any]]
"""The name of a template, and its values."""

_NOTICE = ("done", "of", "n")


@cache
def assets() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_spell_out,
    )
    for name in "as_json", "clock", "compact", "cut", "duration", "number", "percent", "relative":
        environment.filters[name] = getattr(formats, name)
    environment.filters |= {"plural": plural, "interval": interval}
    environment.filters["utc"] = lambda seconds: datetime.fromtimestamp(seconds, UTC)
    environment.globals |= {"notice": notices.notice, "partial_notice": notices.partial_notice}
    environment.globals["version"] = blake2b(b"".join(assets().values())).hexdigest()[:10]
    return environment


def _spell_out(value: object) -> object:
    """Makes invisible characters visible. Markup is a macro's output, which has had that done."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value, keep=PROSE)
    return value


def root(request: Request) -> str:
    """Where the dashboard is mounted. It may hold a path parameter of the application's."""
    path = request.scope.get("root_path", "").strip("/")
    return quote(f"/{path}") if path else ""


def address(path: str, values: Mapping[str, object]) -> str:
    given = urlencode({name: value for name, value in values.items() if value})
    return f"{path}?{given}" if given else path


def render(
    request: Request,
    site: Site,
    template: str,
    seen: Snapshot | None,
    status: int = 200,
    **values: Any,
) -> HTMLResponse:
    base = root(request)
    path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
    kept = {key: value for key, value in request.query_params.items() if key not in _NOTICE}
    overview = seen.overview if seen and isinstance(seen.overview, Overview) else None
    queues = overview.queues if overview else {}
    verb, target = (request.query_params.get(name, "") for name in ("done", "of"))
    page = (
        _environment()
        .get_template(f"{template}.html")
        .render(
            url=lambda path, **given: base + address(path, given),
            base=base,
            address=address,
            here=address(quote(path) or "/", kept),
            overview=overview,
            totals={state: sum(getattr(q, state) for q in queues.values()) for state in STATES},
            outbox=seen.outbox if seen else None,
            connection=site.connection if seen else None,
            counted_ago=site.cache.age("counts"),
            writable=not site.read_only,
            change=site.changes.current,
            once=token_hex(8),
            message=notices.notice(verb, target[:400], parameters.number(request, "n") or 0),
            **values,
        )
    )
    return HTMLResponse(page, status)
