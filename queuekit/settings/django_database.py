"""Django's default database, as the URL to use when `DATABASE_URL` is not set."""

import atexit
import os
import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from queuekit.settings import default_file

_OPTIONS = re.compile(
    r"ssl[a-z]+|ssl_m(in|ax)_protocol_version|channel_binding|gssencmode|require_auth|service"
    r"|passfile"
)


def url() -> str | None:
    if "django" not in sys.modules:
        return None
    settings = import_module("django.conf").settings
    if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
        return None
    database = settings.DATABASES.get("default", {})
    if str(database.get("NAME")).startswith("file:memorydb_"):
        return _beside_test_database()
    return url_of(database)


@cache
def _beside_test_database() -> str:
    """Django's tests put SQLite in memory, where the backend cannot share it."""
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="queuekit-test-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return default_file.url(Path(folder))


def url_of(database: dict[str, Any]) -> str | None:
    engine, name = database.get("ENGINE", ""), str(database.get("NAME") or "")
    options = database.get("OPTIONS", {})
    if "sqlite" in engine or "spatialite" in engine:
        return f"sqlite:///{name if 'memory' in name else Path(name).resolve()}"
    if "postg" not in engine and "mysql" not in engine:
        return None
    query = {key: value for key, value in options.items() if _OPTIONS.fullmatch(key)}
    if isinstance(ssl := options.get("ssl"), dict):
        query |= {f"ssl_{key}": value for key, value in ssl.items()}
    query = _for_ssl_mode(str(options.get("ssl_mode")).upper(), query) | query
    host, port = database.get("HOST") or "", database.get("PORT") or ""
    if host.startswith("/"):
        query |= {"host": host, "port": port} if "postg" in engine else {"unix_socket": host}
        host = port = ""
    login = ":".join(quote(database.get(key) or "", safe="") for key in ("USER", "PASSWORD"))
    place = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    scheme = "postgresql" if "postg" in engine else "mysql"
    return f"{scheme}://{login}@{place}/{name}?{urlencode(query)}".removesuffix("?")


def _for_ssl_mode(mode: str, query: dict[str, Any]) -> dict[str, Any]:
    """mysqlclient's option for PyMySQL, which verifies a certificate if it has an authority."""
    if query.keys() & {"ssl_ca", "ssl_capath"}:
        return {}
    if mode.startswith("VERIFY_"):
        authorities = import_module("ssl").get_default_verify_paths()
        return {
            "ssl_ca": authorities.cafile or authorities.openssl_cafile,
            "ssl_check_hostname": mode == "VERIFY_IDENTITY",
        }
    return {"ssl_check_hostname": False} if mode == "REQUIRED" else {}
