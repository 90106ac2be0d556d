from contextlib import closing

import msgspec
import pytest

from queuekit.contracts import ConnectionSettings, Reserved, Settlement
from queuekit.history.finished import Finished
from queuekit.history.packing import packer
from queuekit.history.reading import NEWEST, HistoryReader
from queuekit.ids import new_id
from queuekit.memory import MemoryBackend
from queuekit.settings.connections import Configuration, Connection

START = 2e9


def job(arguments=None, *, id=None, name="shop.send", queue="default", **fields):
    payload = arguments if isinstance(arguments, bytes) else msgspec.json.encode(arguments or {})
    return Reserved(id or new_id(), queue, "token", name, payload, **fields)


class Writer:
    """Writes history as a worker would, on a clock that the test moves."""

    def __init__(self, store=None, specs=None, **settings):
        self.now = START
        self.store = store or MemoryBackend(lambda: self.now)
        values = {f"QUEUE_HISTORY_{key.upper()}": str(value) for key, value in settings.items()}
        connection = Connection("redis", ConnectionSettings(values))
        self.settings = connection.history
        self.pack = packer(connection, "worker-1", specs, lambda: self.now)
        self.reader = HistoryReader(self.store)

    def finish(self, *jobs, state="succeeded", returned=True, after=0.001):
        self.now += after
        times = ([self.now - 0.5] * len(jobs), [0.25] * len(jobs)) if returned else ()
        block = self.pack([Finished(state, jobs, *times)])
        assert not self.store.settle(Settlement(jobs[0].queue, history=block))
        return [each.id for each in jobs]

    def kept(self, *jobs):
        """The arguments that the history has for jobs which ended together."""
        return [msgspec.json.decode(self.reader.find(id).arguments) for id in self.finish(*jobs)]

    def walk(self):
        steps = self.reader.walk(lambda block: range(block.count), None, NEWEST)
        return (record for _, record in steps if record)

    def blocks(self):
        found = []
        while page := self.store.list_history(1000, found[-1].key if found else ""):
            found += page
        return found


@pytest.fixture
def history():
    return Writer()


@pytest.fixture
def backend(store, tmp_path):
    with closing(Configuration(store.env, tmp_path, {}).connection().backend) as backend:
        yield backend
