"""Turns the jobs that a settlement ends into one block of the history."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Literal, NamedTuple

from msgspec.structs import replace

from queuekit.contracts import BATCH_BYTES, Block, Reserved, StoredJob
from queuekit.contracts.retry import Attempt, past_attempts
from queuekit.contracts.spec import JobSpec, read_headers
from queuekit.contracts.workflow import BATCH
from queuekit.history import blocks
from queuekit.history.arguments import UNKNOWN, kept_arguments
from queuekit.history.blocks import MICROSECONDS, Columns, Kind
from queuekit.history.finished import Finished, Packer
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import Secrets
from queuekit.settings.connections import Connection

log = logging.getLogger("queuekit")

_SpecOf = Callable[[str], JobSpec | None]


class _Policy(NamedTuple):
    """What decides how much of a job is kept."""

    name: str
    history: bool | Literal["full"]
    secrets: tuple[str, ...]


def packer(
    connection: Connection,
    worker: str = "",
    specs: Mapping[str, JobSpec] | None = None,
    clock: Callable[[], float] | None = None,
) -> Packer:
    """`specs` is for a supervisor, which has no handlers. It is read anew for each block."""
    settings, now = connection.history, clock or clock_of(connection)

    def spec_of(name: str) -> JobSpec | None:
        if specs and name in specs:
            return specs[name]
        return handlers[name].spec if name in handlers else None

    def pack(endings: Sequence[Finished]) -> Block | None:
        if not settings.seconds:
            return None
        try:
            columns = Columns()
            for ending in endings:
                for policy, part in _by_policy(ending, spec_of):
                    if policy.history:
                        _add(columns, part, policy, worker, settings.full)
            columns.finished = [round(now() * MICROSECONDS)] * len(columns.ids)
            return _fitting_block(columns) if columns.ids else None
        except Exception:
            # The jobs must still be settled, because no guarantee depends on the history.
            log.exception("Some finished jobs are missing from the history.")
            return None

    return pack


def clock_of(connection: Connection) -> Callable[[], float]:
    """The real clock, unless a `FakeQueue` stands in for the store and has its own."""
    if connection.primary.kind != "stand-in":
        return time.time
    return getattr(connection.backend, "clock", time.time)


def _by_policy(ending: Finished, spec_of: _SpecOf) -> Iterator[tuple[_Policy, Finished]]:
    jobs = ending.jobs
    names, headers = [job.name for job in jobs], [job.headers for job in jobs]
    if any(headers):
        # Trace ids and the like make headers differ, so only those that matter here are decoded.
        headers = [each if '"secrets"' in each or '"history"' in each else "" for each in headers]
    if jobs and names.count(names[0]) == headers.count(headers[0]) == len(jobs):
        yield _policy(names[0], headers[0], spec_of), ending
        return
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, pair in enumerate(zip(names, headers, strict=True)):
        alike[pair].append(index)
    parts: dict[_Policy, list[int]] = defaultdict(list)
    for (name, text), indexes in alike.items():
        parts[_policy(name, text, spec_of)] += indexes
    for policy, indexes in parts.items():
        part = Finished(ending.state, [jobs[index] for index in indexes])
        if ending.started:
            part.started = [ending.started[index] for index in indexes]
            part.seconds = [ending.seconds[index] for index in indexes]
        yield policy, part


def _policy(name: str, headers: str, spec_of: _SpecOf) -> _Policy:
    """The headers tell what the job's code said at the dispatch, for a process that lacks it."""
    dispatched = read_headers(headers)
    if not (spec := spec_of(name)):
        return _Policy(name, dispatched.history, dispatched.secrets)
    secrets = dispatched.secrets + read_headers(spec.target.headers).secrets
    return _Policy(name, dispatched.history and spec.history, secrets)


def _add(columns: Columns, ending: Finished, policy: _Policy, worker: str, full: bool) -> None:
    jobs, returned = ending.jobs, bool(ending.started)
    payloads = [job.payload for job in jobs]
    if policy.name == BATCH:  # Its arguments are its counts and its jobs' names.
        columns.arguments += [payload.replace(b"\n", b" ") or UNKNOWN for payload in payloads]
    else:
        full = full or policy.history == "full"
        columns.arguments += kept_arguments(payloads, policy.secrets, full=full)
    if [job for job in jobs if job.attempts]:
        for index, job in enumerate(jobs, len(columns.ids)):
            if attempts := _attempts(job, policy):
                columns.attempts[index] = attempts
    columns.ids += [job.id for job in jobs]
    columns.kinds += [Kind(policy.name, ending.state, worker, returned)] * len(jobs)
    columns.started += ending.started if returned else repeat(0.0, len(jobs))
    columns.seconds += ending.seconds if returned else repeat(0.0, len(jobs))


def _attempts(job: Reserved | StoredJob, policy: _Policy) -> tuple[Attempt, ...]:
    attempts = past_attempts(job.attempts)
    if not any(attempt.error for attempt in attempts):
        return attempts
    scrub = Secrets(job, policy.secrets).scrub
    return tuple(replace(attempt, error=scrub(attempt.error)) for attempt in attempts)


def _fitting_block(columns: Columns) -> Block:
    """Give up long errors and large arguments, step by step, until a store takes the block."""
    block = blocks.write(columns)
    for longest in (400, 100, 0):
        if len(block.data) <= BATCH_BYTES:
            break
        columns.arguments = [
            line if len(line) <= 4 * longest or kind.name == BATCH else UNKNOWN
            for line, kind in zip(columns.arguments, columns.kinds, strict=True)
        ]
        columns.attempts = {
            index: tuple(replace(each, error=each.error[: longest // 2]) for each in attempts)
            for index, attempts in columns.attempts.items()
        }
        block = blocks.write(columns)
    if len(block.data) > BATCH_BYTES:
        raise ValueError(f"Their records take {len(block.data):,} bytes, which is too much.")
    return block
