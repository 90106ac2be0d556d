"""What a statement, or its failure, does to the transaction that it is part of."""

import re
from functools import lru_cache
from typing import Any

_VERB = re.compile(r"(?:[\s(]|--.*|(?s:/\*.*?\*/))*+([A-Za-z]+)")
_WRITES = {"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "CALL", "LOAD", "COPY"}
# Elsewhere these commit by themselves.
_WRITES_ON_POSTGRESQL = {*_WRITES, "CREATE", "ALTER", "DROP", "TRUNCATE", "DO", "REFRESH"}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--.*|(?s:/\*.*?\*/)""")
_WRITING_CLAUSE = re.compile(r"[()]\s*(?:INSERT|UPDATE|DELETE|MERGE|REPLACE\s+INTO)\b", re.I)
_MYSQL_ROLLS_BACK = (1020, 1213)
_MYSQL_REFUSES = (*_MYSQL_ROLLS_BACK, 1205, 1290, 3101)
"""Besides those: a lock wait has timed out, the server is read-only, or its group has refused."""
_POSTGRESQL_REFUSES = ("22", "23", "40001", "40002", "40P01", "42", "P0")
"""Bad data, a constraint, a conflict with another transaction, or a deferred trigger's error."""
_IN_ERROR = 3


def family(name: str) -> str:
    return "mysql" if name == "mariadb" else name


def writes(statement: object, family: str) -> bool:
    text = statement if isinstance(statement, str) else ""
    if not (match := _VERB.match(text)):
        return False
    if (verb := match[1].upper()) == "WITH":
        return _has_writing_clause(text)
    return verb in (_WRITES_ON_POSTGRESQL if family == "postgresql" else _WRITES)


@lru_cache(maxsize=128)
def _has_writing_clause(statement: str) -> bool:
    return bool(_WRITING_CLAUSE.search(_QUOTED.sub(" ", statement)))


def undid_writes(error: BaseException, family: str, driver: Any) -> bool:
    """Whether the database rolled back by itself, so that a commit would keep only what follows."""
    if family == "mysql":
        return bool(error.args) and error.args[0] in _MYSQL_ROLLS_BACK
    return family == "sqlite" and not sqlite_is_open(driver)


def refused_commit(error: BaseException, family: str) -> bool:
    """Whether this error from a COMMIT shows that nothing was committed.

    After any other, such as a lost connection or a cancellation, the data may have been committed.
    """
    cause: BaseException | None = error
    while cause is not None:  # The frameworks raise their own errors from the driver's.
        if type(cause).__name__ == "IntegrityError" or _is_refusal(cause, family):
            return True
        cause = cause.__cause__
    return False


def _is_refusal(error: BaseException, family: str) -> bool:
    if family == "postgresql":
        state = str(getattr(error, "sqlstate", "") or getattr(error, "pgcode", ""))
        return state.startswith(_POSTGRESQL_REFUSES)
    if family == "mysql":
        return bool(error.args) and error.args[0] in _MYSQL_REFUSES
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL"))


def sqlite_is_open(driver: Any) -> bool:
    try:
        return bool(driver.in_transaction)
    except Exception:  # it is closed
        return False


def has_state(error: Exception, sqlstate: str) -> bool:
    """Whether a PostgreSQL driver's error has this SQLSTATE. Each driver keeps it elsewhere."""
    return sqlstate in f"{getattr(error, 'sqlstate', '')} {getattr(error, 'pgcode', '')} {error}"


def is_aborted(driver: Any) -> bool | None:
    """Whether PostgreSQL would take COMMIT as ROLLBACK, in silence. None if the driver hides it."""
    info = getattr(driver, "info", None)
    return None if info is None else bool(info.transaction_status == _IN_ERROR)
