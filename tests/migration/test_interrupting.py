"""A migration that is interrupted before any of its writes ends as one that was not."""

import random
from itertools import count

import pytest

from queuekit.admin.migration import paging
from queuekit.admin.migration.upgrade import Upgrade
from queuekit.contracts import Envelope, Write
from queuekit.contracts.workflow import BATCH
from queuekit.dispatch.outbox_rows import OUTBOX
from queuekit.lifecycle import batches, cancelling, results
from queuekit.lifecycle.follow_ups import FOLLOW_UP, read_follow_up
from queuekit.lifecycle.settler import Settler
from queuekit.memory import MemoryBackend
from queuekit.settings.connections import configuration

STATES = ("ready", "delayed", "waiting", "running", "failed")
KINDS = ("batch", "plan", "fates", "result", "once", "signal", "removal", "cron", "history")
WRITES = ("settle", "push", "signal", "write_records", "write_record", "remove", "cancel")


class Interrupted(BaseException):
    pass


class Dying:
    """A store whose caller dies after so many writes."""

    def __init__(self, store, writes):
        self._store, self._left = store, writes

    def __getattr__(self, name):
        if name in WRITES:
            self._left -= 1
            if self._left < 0:
                raise Interrupted
        return getattr(self._store, name)


class Copy:
    """Takes the place of the upgrade, to read what format 1 has stored and change nothing."""

    def __init__(self):
        self.jobs, self.records = [], []

    def check(self, store, format):
        pass

    def convert(self, store):
        for queue in store.counts():
            store.reclaim(queue, "", crashed=True)
        for job in jobs_in(store):
            content = job.id, job.queue, job.name, job.payload, job.headers, job.priority, 0, job.at
            failed = job.state == "failed"
            self.jobs.append(Envelope(*content, job.attempts, failed, job.key, job.group))
        for kind in *KINDS, *(f"parts:{id}" for id in store.read_records("batch")):
            found = store.read_records(kind).items()
            self.records += [Write(kind, key, each.value, None) for key, each in found]
        raise Interrupted

    def restored(self):
        store = MemoryBackend()
        store.push(self.jobs)
        store.write_records(self.records)
        return store


def jobs_in(store):
    pages = (page for queue in store.counts() for page in paging.jobs(store, queue, STATES))
    return [job for page in pages for job in page]


def is_migrated(store, writes):
    upgrade = Upgrade(configuration().connection().primary, lambda done, total: None)
    try:
        upgrade.check(store, 1)
        upgrade.convert(Dying(store, writes))
    except Interrupted:
        return False
    assert upgrade.reports[0].left == 0 and not upgrade.reports[0].warnings
    return True


def contents(store, kinds):
    """Without times, and after the follow-ups that an interrupted cancellation leaves."""
    for job in (job for job in jobs_in(store) if job.name == FOLLOW_UP):
        ids = [id for span in read_follow_up(job.payload).discard for id in span.ids()]
        cancelling.discard(Settler(store), ids, record=True)
        assert ids and store.remove(job.queue, "ready", [job.id])
    found = {}
    for job in jobs_in(store):
        if job.name == BATCH:
            batch = batches.load(store, [job])[job.id]
            ids = {id for span in batch.state.unfinished_jobs() for id in span.ids()}
            # A member that is cancelled as it is converted need not be known to its batch.
            known = None if batch.state.cancelled else ids
            own = batch.state.members, batch.state.done, batch.plan.callbacks, known
            found[job.id] = job.queue, job.state, job.headers, job.cancelled, own
        else:
            own = job.payload, job.attempts, job.key, job.group
            found[job.id] = job.queue, job.state, job.headers, job.cancelled, own
    kept = {each.id: results.decode(each.value) for each in store.scan_results().items}
    return found, kept, {kind: set(store.read_records(kind)) for kind in kinds}


@pytest.mark.stores("sqlite")
def test_it_can_be_interrupted_before_each_write(half_done, backend):
    copy, dice = Copy(), random.Random(12)
    for store in backend, configuration().connection("spare").backend:
        with pytest.raises(Interrupted):
            store.migrate(copy)
    assert any(job.queue.startswith(OUTBOX) for job in copy.jobs)
    kinds = {each.kind for each in copy.records}
    whole = copy.restored()
    assert is_migrated(whole, 10**6)
    expected = contents(whole, kinds)
    for writes in count():
        if is_migrated(store := copy.restored(), writes):
            break
        if dice.random() > 0.3 or not is_migrated(store, dice.randrange(60)):
            assert is_migrated(store, 10**6)
        for found, wanted in zip(contents(store, kinds), expected, strict=True):
            differing = [id for id in found | wanted if found.get(id) != wanted.get(id)]
            assert not [(found.get(id), wanted.get(id)) for id in differing], f"write {writes}"
    assert writes > 50, "The store is rich enough for that."
