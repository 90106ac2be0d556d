"""Statements are built with SQLAlchemy Core, compiled once, and run on the driver's cursor."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, bindparam, literal_column
from sqlalchemy.engine import Dialect
from sqlalchemy.sql.elements import BindParameter

Params = Mapping[str, Any]
Rows = Sequence[Sequence[Any]]


class Statement:
    """Compiled at first use, because a short-lived producer runs few of them."""

    def __init__(self, clause: Any, compiler: Dialect, *, prepared: bool = False) -> None:
        self.prepared = prepared
        """Its plan suits a table of any size, so the server may keep it."""
        self.clause = clause
        self._compiler = compiler

    @cached_property
    def _compiled(self) -> Any:
        return self.clause.compile(dialect=self._compiler, column_keys=[])

    @cached_property
    def sql(self) -> str:
        return str(self._compiled)

    @cached_property
    def writes(self) -> bool:
        return bool(self.clause.is_dml) or "UPDATE " in self.sql or "DELETE " in self.sql

    @cached_property
    def _constants(self) -> dict[str, Any]:
        return {k: v for k, v in self._compiled.params.items() if v is not None}

    @cached_property
    def _reads_clock(self) -> bool:
        return "now" in self._compiled.params

    def complete(self, params: Params) -> dict[str, Any]:
        if self._reads_clock:  # SQLite's own clock has only milliseconds
            return {**self._constants, **params, "now": time.time_ns() // 1000}
        return {**self._constants, **params}


def inline(value: int) -> ColumnElement[int]:
    """A constant that the planner can see."""
    return literal_column(str(int(value)), BigInteger)


def position(values: Sequence[Any]) -> dict[str, Any]:
    """The parameters for `Dialect.beyond`."""
    return {f"position{n}": value for n, value in enumerate(values)}


def new(column: str, type_: Any = None) -> BindParameter[Any]:
    """A parameter for a column. SQLAlchemy keeps the column's own name for itself."""
    return bindparam(f"{column}_", type_=type_)
