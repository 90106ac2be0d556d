"""Brings a store up to this release's format, and checks that its login may use it."""

from collections.abc import Callable

from queuekit.contracts import BATCH_BYTES, FORMAT, Backend, Finding, Upgrade
from queuekit.errors import ConfigError
from queuekit_redis.encoding import decoded
from queuekit_redis.keys import FIRST_FORMAT, SHARED
from queuekit_redis.scripts import required_commands
from queuekit_redis.store import EMPTY, Store


def _to_format_2(store: Store) -> None:
    """Format 2 only adds keys, of which the stored jobs need `heads` and `attempts`."""
    # Format 1 may have written records without a stamp, and the core is about to delete some.
    store.run("set_field", SHARED, "format", FIRST_FORMAT)
    for queue in store.queues():
        cursor = b"0"
        while cursor := store.run("migrate_2", queue, cursor, BATCH_BYTES):
            pass


MIGRATIONS: dict[int, Callable[[Store], None]] = {2: _to_format_2}
"""By the format that each leads to. Each can be killed and run again."""


def migrate(store: Store, view: Backend, upgrade: Upgrade | None) -> None:
    """Neither `store` nor `view` refuses an older format."""
    format = store.stored_format()
    if format == EMPTY:
        _require_commands(store)
        format = store.run("register", SHARED, FORMAT, "")
    if format < FORMAT:
        if upgrade is None:
            raise ConfigError(" ".join(store.outdated(format)))
        upgrade.check(view, format)
        _require_commands(store)
        for number in range(format + 1, FORMAT + 1):
            MIGRATIONS[number](store)
    if upgrade is not None:
        upgrade.convert(view)
    if format < FORMAT:
        store.run("set_field", SHARED, "migrated_to", FORMAT)


def diagnose(store: Store) -> list[Finding]:
    """`store` does not refuse an older format."""
    findings = []
    if EMPTY < (format := store.stored_format()) < FORMAT:
        findings.append(Finding("format", "error", *store.outdated(format)))
    if denied := _denied_commands(store):
        findings.append(denied)
    return findings


def _require_commands(store: Store) -> None:
    if denied := _denied_commands(store):
        raise ConfigError(f"{denied.text} Nothing was changed. {denied.fix}")


def _denied_commands(store: Store) -> Finding | None:
    """Each node of a cluster has its own ACL, so each that holds a part of the store is asked."""
    queues = {store.transport.server_of(queue): queue for queue in (SHARED, *store.queues())}
    replies = store.run_all(
        [("check_acl", queue, required_commands()) for queue in queues.values()]
    )
    if not (denied := sorted(decoded(command for reply in replies for command in reply))):
        return None
    rules = " ".join(f"+{command.lower()}" for command in denied)
    return Finding(
        "permissions",
        "error",
        f"{store.address} denies this user commands that queuekit needs.",
        f"Add {rules} to its ACL: docs/redis.md has the whole list.",
    )
