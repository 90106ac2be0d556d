"""How soon a large history answers, and whether workers keep it within its bounds.

The records are packed as a worker packs them, and a real worker merges the blocks that are small.
"""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.conditions.bench import RUNS, Rows, fresh, load
from benchmarks.stores import Server
from queuekit.admin import searching
from queuekit.admin.query import Argument, Query
from queuekit.contracts import BATCH_JOBS, Backend, Reserved, Settlement
from queuekit.dispatch.info import info_of
from queuekit.history.finished import Finished
from queuekit.history.packing import packer
from queuekit.history.reading import HistoryReader
from queuekit.ids import derived_id, new_id
from queuekit.settings.connections import Configuration, Connection
from tests.support import App, wait_until

JOBS, SECONDS = 1_000_000, 300
PAYLOAD = b'{"order_id":%d,"email":"user%d@example.com"}'
ROOMY = {"QUEUE_HISTORY_BYTES": "1GiB"}
"""So that no record goes before it is measured, however large the blocks are until they merge."""
SMALL = {"QUEUE_HISTORY_BYTES": "8MiB"}
"""A bound that every store reaches within the run."""
SHAPES = {
    "In blocks of 500": (500, lambda n: new_id()),
    "In blocks of 500, with ids in no order": (500, derived_id),
    "One for each block, then merged": (1, lambda n: new_id()),
}


def measure(server: Server) -> Rows:
    for title, (size, make_id) in SHAPES.items():
        with fresh(server) as app:
            ids = fill(app, size, make_id)
            yield from ((f"{title}: {name}", figure) for name, figure in ask(app.backend, ids))
    with fresh(server) as app:
        yield from under_load(app)


@contextmanager
def connected(app: App, env: dict[str, str]) -> Iterator[Connection]:
    connection = Configuration(app.project.env | env, app.project.path, {}).connection()
    try:
        yield connection
    finally:
        connection.close()


def fill(app: App, size: int, make_id: Callable[[int], str]) -> list[str]:
    worker, ids = app.worker("--quiet", env=ROOMY), []
    with connected(app, ROOMY) as connection:
        pack = packer(connection, "bench")
        for start in range(0, JOBS, size):
            jobs = [
                Reserved(make_id(n), "default", "", "shop.send", PAYLOAD % (n, n))
                for n in range(start, start + size)
            ]
            ids += [job.id for job in jobs]
            block = pack([Finished("succeeded", jobs, [time.time()] * size, [0.01] * size)])
            app.backend.settle(Settlement("default", history=block))
    if size == 1:
        app.send("empty")  # A worker that has written history merges without a pause.
        wait_until(lambda: is_merged(app.backend), 1800, "the worker to merge the blocks")
    worker.stop()
    return ids


def is_merged(store: Backend) -> bool:
    time.sleep(1)
    count, before = 0, ""
    while count <= JOBS / 250 and (page := store.list_history(BATCH_JOBS, before)):
        count, before = count + len(page), page[-1].key
    return count <= JOBS / 250


def median_seconds(step: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def ask(store: Backend, ids: list[str]) -> Rows:
    def find(id: str) -> None:
        assert info_of(store, id, HistoryReader(store)).id == id

    def search() -> None:
        query = Query(arguments=(Argument.typed("order_id", "8"),))
        assert [job.id for page in searching.pages(store, query) for job in page.jobs] == [ids[8]]

    slowest = max(median_seconds(lambda id=id: find(id)) for id in ids[:: len(ids) // 10])
    yield "find by id, ms", f"{1000 * slowest:.1f}"
    yield "a whole search by argument, s", f"{median_seconds(search):.2f}"
    yield "bytes for each job", f"{store.history_size().bytes / len(ids):.0f}"


def under_load(app: App) -> Rows:
    with connected(app, SMALL) as connection:
        bound = connection.history.bytes
    worker, end, sent = app.worker("--quiet", env=SMALL), time.monotonic() + SECONDS, 0
    sizes: list[int] = []

    def watch() -> None:
        while time.monotonic() < end:
            sizes.append(app.backend.history_size().bytes)
            time.sleep(0.1)

    (watcher := threading.Thread(target=watch)).start()
    while time.monotonic() < end:
        if app.counts()[0] < 100_000:
            load(app, 50_000)
            sent += 50_000
        else:
            time.sleep(0.2)
    watcher.join()
    done = sent - app.counts()[0]
    worker.stop()
    yield "Under full load: jobs a second", f"{round(done / SECONDS, -2):,.0f}"
    yield "Under full load: largest size, as a share of the bound", f"{max(sizes) / bound:.0%}"
