"""A SQL store as format 1 made it, and the statements that a producer of that format runs."""

from pathlib import Path

from tests.backends.sql import apply, table


def create(store):
    script = (Path(__file__).parent / f"{store.kind}.sql").read_text()
    apply(store, script.split("\n", 1)[1].replace("queuekit", store.prefix))


def check(store):
    """What such a producer asks when it starts. It refuses any other stamp."""
    records = table(store, "records")
    names = ", ".join(table(store, name) for name in ("groups", "holders", "jobs", "records"))
    store.server.execute(f"SELECT 1 FROM {names} LIMIT 0")
    stamp = f"SELECT value FROM {records} WHERE kind = '@format' AND name = 'version'"
    assert [bytes(value) for (value,) in store.server.execute(stamp)] == [b"1"]


def push(store, id, key="", run=None):
    """Push a ready job, with `run` if that is given. A key is held until the job is finished."""
    run = run or store.server.execute
    payload = "CAST('old' AS BLOB)" if store.kind == "sqlite" else "'old'"
    columns, values = "", ""
    if key:
        holders = table(store, "holders")
        run(f"INSERT INTO {holders} (name, queue, id) VALUES ('{key}', 'default', '{id}')")
        columns, values = ", holds, traits", f", 2, 'f{key}|'"
    run(
        f"INSERT INTO {table(store, 'jobs')} (id, queue, at, ready_at, name, payload{columns}) "
        f"VALUES ('{id}', 'default', 1, 1, 'shop.ship', {payload}{values})"
    )
