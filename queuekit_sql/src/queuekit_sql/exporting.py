"""From the caller's engine to a URL that connects as it does.

An option that is not known here is refused, because it may bear on security.
"""

import inspect
import os
import re
import ssl
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine

from queuekit.contracts import ConnectionSettings
from queuekit.contracts.exporting import Tls, Unexportable
from queuekit_sql import urls

_PARTS = {
    "user": "username",
    **dict.fromkeys(("password", "passwd"), "password"),
    **dict.fromkeys(("database", "dbname", "db"), "database"),
    "host": "host",
    "port": "port",
}
_CARRIED = {
    "postgresql": re.compile(
        r"ssl(mode|cert|key|password|certmode|rootcert|crl|crldir|sni|negotiation|compression)"
        r"|ssl_m(in|ax)_protocol_version|gss\w+|krbsrvname|oauth_\w+|scram_\w+|channel_binding"
        r"|require(_auth|peer)|hostaddr|passfile|service|options|target_session_attrs"
        r"|load_balance_hosts"
    ),
    "mysql": re.compile(
        r"ssl_(ca|capath|cert|key|cipher|check_hostname|disabled)|unix_socket|bind_address"
        r"|read_default_(file|group)|init_command"
    ),
}
_IRRELEVANT = re.compile(
    r"\w*(timeout|application_name|_factory|_class|statement_\w+)|keepalives\w*|autocommit|context"
    r"|client_(encoding|flag)|prepare_threshold|pgbouncer|server_settings|loop|echo|charset"
    r"|collation|sql_mode|time_zone|conv|use_(unicode|pure)|cursorclass|local_infile|compress"
    r"|max_allowed_packet|binary_prefix|program_name|buffered|raise_on_warnings"
)
"""They shape the application's own sessions, and queuekit chooses for itself."""
_TRUE = ("true", "yes", "1")
_MODES = {
    **dict.fromkeys(("require", "required"), Tls.ENCRYPTION),
    **dict.fromkeys(("verify-ca", "verify_ca"), Tls.A_VERIFIED_CERTIFICATE),
    **dict.fromkeys(("verify-full", "verify_identity"), Tls.A_VERIFIED_HOST_NAME),
}


def url_of(engine: Engine) -> URL:
    url = urls.with_own_driver(engine.url, Path.cwd())
    if engine.get_execution_options().get("queuekit"):  # it was made from this URL
        return url
    family, options, lost = urls.family(url), _connect_args(engine), []
    if options is None:
        lost.append("a creator or a pool of its own")
    if engine.dialect.dispatch.do_connect:
        lost.append("a do_connect listener")
    tls = Tls.NONE
    if options and family != "sqlite":
        options = _for_libpq(options) if family == "postgresql" else _for_pymysql(options, url)
        for name, value in options.items():
            if carried := _with_option(url, name, value):
                url = carried
            elif not _IRRELEVANT.fullmatch(name):
                lost.append(f"{name!r} ({type(value).__name__}) in connect_args")
                tls = max(tls, _tls_of_option(name, value))
    if lost:
        cause = f"The engine given to configure() has {' and '.join(lost)}"
        raise Unexportable(cause, "DATABASE_URL", max(tls, _tls_of_url(url)), _tls_of_settings)
    return url


def _connect_args(engine: Engine) -> dict[str, Any] | None:
    """SQLAlchemy keeps them only in a closure, merged with what it made of the URL."""
    creator: Any = engine.pool._creator
    if getattr(creator, "__module__", "") != "sqlalchemy.engine.create":
        return None
    if (merged := inspect.getclosurevars(creator).nonlocals.get("cparams")) is None:
        return None
    of_url = engine.dialect.create_connect_args(engine.url)[1]
    return {name: v for name, v in merged.items() if v is not None and v != of_url.get(name)}


def _for_libpq(options: dict[str, Any]) -> dict[str, Any]:
    """With asyncpg's spellings replaced."""
    if isinstance(mode := options.get("ssl"), str | bool):
        del options["ssl"]
        options["sslmode"] = "verify-full" if mode is True else mode or "disable"
        if mode is True:
            options["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    settings = options.get("server_settings", {})
    words = [settings.get("options"), f"-c role={settings['role']}" if "role" in settings else ""]
    return options | ({"options": " ".join(filter(None, words))} if any(words) else {})


def _for_pymysql(options: dict[str, Any], url: URL) -> dict[str, Any]:
    """In a URL, an authority turns verification on, and TLS is on if any `ssl_` option is there."""
    if "ssl_ca" in options:  # which, as a keyword, does not check the host name
        options.setdefault("ssl_check_hostname", False)
    if isinstance(options.get("ssl"), dict):
        options |= {f"ssl_{name}": value for name, value in options.pop("ssl").items()}
    switches = ("ssl_verify_cert", "ssl_verify_identity", "ssl_mode", "ssl")
    asked = {name: _tls_of_option(name, options[name]) for name in switches if name in options}
    tls = max(asked.values(), default=Tls.NONE)
    authority = {"ssl_ca", "ssl_capath"} & {*options, *url.query}
    if isinstance(options.get("ssl"), ssl.SSLContext) or (tls > Tls.ENCRYPTION and not authority):
        return options
    if tls:
        options["ssl_check_hostname"] = tls is Tls.A_VERIFIED_HOST_NAME or (
            options.get("ssl_check_hostname", False)
        )
    if not options.get("ssl_disabled"):  # as text, even False would be true
        options.pop("ssl_disabled", None)
    return {name: value for name, value in options.items() if name not in switches}


def _with_option(url: URL, name: str, value: object) -> URL | None:
    if not isinstance(value, str | int | os.PathLike):
        return None
    text, part = str(value), _PARTS.get(name)
    if part in ("host", "port") and re.search("[/,]", text):  # a socket's folder, or a list
        return url.update_query_dict({name: text})
    if part:
        parts: dict[str, Any] = {part: int(text) if part == "port" else text}
        if part == "password" and url.username is None:  # a URL would be written without it
            parts["username"] = ""
        return url.difference_update_query([name]).set(**parts)
    carried = _CARRIED[urls.family(url)].fullmatch(name)
    return url.update_query_dict({name: text}) if carried else None


def _tls_of_option(name: str, value: object) -> Tls:
    if isinstance(value, ssl.SSLContext):
        if value.check_hostname:
            return Tls.A_VERIFIED_HOST_NAME
        return Tls.A_VERIFIED_CERTIFICATE if value.verify_mode else Tls.ENCRYPTION
    if not value or not re.search("ssl|tls", name):
        return Tls.NONE
    if name == "ssl_mode":
        return _MODES.get(str(value).lower(), Tls.NONE)
    if name == "ssl_verify_identity":
        return Tls.A_VERIFIED_HOST_NAME
    return Tls.A_VERIFIED_CERTIFICATE if "verify" in name else Tls.ENCRYPTION


def _tls_of_url(url: URL) -> Tls:
    query = url.query
    if urls.family(url) == "postgresql":
        return _MODES.get(str(query.get("sslmode") or os.environ.get("PGSSLMODE")), Tls.NONE)
    if "ssl_disabled" in query or not any(name.startswith("ssl_") for name in query):
        return Tls.NONE
    on = {name for name, value in query.items() if str(value).lower() in _TRUE}
    if switches := query.keys() & {"ssl_verify_cert", "ssl_verify_identity"}:
        # PyMySQL then forgets the URL's authority, and without one it checks no name.
        return Tls.A_VERIFIED_CERTIFICATE if switches & on else Tls.ENCRYPTION
    if not query.keys() & {"ssl_ca", "ssl_capath"}:
        return Tls.ENCRYPTION
    checks_name = "ssl_check_hostname" in on or "ssl_check_hostname" not in query
    return Tls.A_VERIFIED_HOST_NAME if checks_name else Tls.A_VERIFIED_CERTIFICATE


def _tls_of_settings(settings: ConnectionSettings) -> Tls | None:
    return _tls_of_url(urls.read(settings)) if settings.own("DATABASE_URL") else None
