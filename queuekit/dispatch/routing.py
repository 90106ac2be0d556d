"""Sorts a dispatch's jobs into those that wait for a commit and those that are sent now."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from queuekit.contracts import Envelope
from queuekit.dispatch.dispatch import Dispatch
from queuekit.dispatch.handle import Handle
from queuekit.settings.connections import Connection
from queuekit.transactions import hooking, joining
from queuekit.transactions.held import Delivery, Held
from queuekit.transactions.transaction import Transaction

Part = tuple[Connection, Any, bool, list[Envelope], list[Handle[Any]]]
"""Consecutive jobs with the same connection, `transaction` and `after_commit`."""


def route_jobs(parts: Sequence[Part], dispatch: Dispatch, blocking: bool) -> None:
    """Give each part to its transaction, or add it to the jobs that `dispatch` sends now.

    All checks come before the first job is handed over, so that an error leaves no job behind.
    """
    if hooking.unsupported and any(map(_needs_framework, parts)):
        hooking.refuse_unsupported()
    open_here = joining.open_here() if joining.resolvers else []
    if len(parts) == 1 and not open_here and parts[0][1] is None:  # the usual case, done quickly
        connection, _, _, jobs, dispatch.handles = parts[0]
        dispatch.unsent[connection] = jobs
        if connection.in_default_file or connection.fallbacks:
            joining.refuse_default_file(connection)
        return
    chosen = joining.choose(open_here) if open_here and any(map(_is_plain, parts)) else None
    transactions = [_transaction_of(part, chosen, blocking) for part in parts]
    direct: dict[Any, list[Held]] = {}
    # While queuekit imports the application nothing is stored, so no transaction may get the jobs.
    intercepted = dispatch._instead is not None
    for (connection, _, _, jobs, handles), transaction in zip(parts, transactions, strict=True):
        dispatch.handles += handles
        held = Held(connection, jobs, _delivery_class())
        if isinstance(transaction, Transaction) and (
            intercepted or joining.join(transaction, held)
        ):
            continue
        if joining.is_psycopg(transaction):
            direct.setdefault(transaction, []).append(held)
        elif intercepted or not joining.postpone(held, open_here):
            dispatch.unsent.setdefault(connection, []).extend(jobs)
    if direct:
        from queuekit.transactions.psycopg import Direct

        dispatch.direct = tuple(Direct(*each) for each in direct.items())


@cache
def _delivery_class() -> Callable[[Sequence[Held]], Delivery]:
    """It is imported late, so that a program without transactions starts sooner."""
    from queuekit.dispatch import delivery

    return delivery.Delivery


def _is_plain(part: Part) -> bool:
    _, given, after_commit, _, _ = part
    return after_commit and given is None


def _needs_framework(part: Part) -> bool:
    """Whether these jobs depend on queuekit seeing a framework's transactions."""
    _, given, after_commit, _, _ = part
    return after_commit and not joining.is_psycopg(given)


def _transaction_of(part: Part, chosen: Transaction | None, blocking: bool) -> Any:
    connection, given, after_commit, _, _ = part
    if connection.in_default_file or connection.fallbacks:
        joining.refuse_default_file(connection)
    if given is None:
        found = chosen if after_commit else None
    elif joining.is_psycopg(given):
        return given
    else:
        found = joining.resolve(given)
    if found and blocking and connection.kind != "sync":
        connection.open()  # a wrong setting is reported here, and not first by the commit
    return found
