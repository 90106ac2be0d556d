"""The stored states of a job, and the states that users see.

| Stored state    | `at`                   | `ready_at`                     |
|-----------------|------------------------|--------------------------------|
| READY           | When it became ready   | The same                       |
| DELAYED         | When it is due         | The place that it will take    |
| RUNNING         | When its lease ends    | The place that it would regain |
| FAILED          | When it failed         | Unused                         |
| WAITING         | When its wait began    | The same                       |
| WAITING_TO_RUN  | Its deadline           | When its wait began            |
| WAITING_TO_FAIL | Its deadline           | When its wait began            |
| BLOCKED         | When it would be ready | The same                       |

A BLOCKED job has taken its unique key, and waits for that key's blocker to end.
"""

from functools import lru_cache

import msgspec

from queuekit.contracts import Envelope, State, Wait
from queuekit_sql.tables import micros

READY, DELAYED, RUNNING, FAILED, WAITING, WAITING_TO_RUN, WAITING_TO_FAIL, BLOCKED = range(8)

CANCELLED, TERMINATED = 1, 2
"""The values of the column `cancelled` for a job that is."""

SEEN_AS: dict[int, tuple[State, State]] = {
    READY: ("ready", "ready"),
    DELAYED: ("delayed", "ready"),
    RUNNING: ("running", "ready"),
    FAILED: ("failed", "failed"),
    WAITING: ("waiting", "waiting"),
    WAITING_TO_RUN: ("waiting", "ready"),
    WAITING_TO_FAIL: ("waiting", "failed"),
    BLOCKED: ("waiting", "waiting"),
}
"""For each stored state, what users see before the job's `at`, and from then on."""

BECOME_READY = (RUNNING, DELAYED, WAITING_TO_RUN)
"""The states out of which a reserve takes a job once its `at` has come."""


def is_queued(job: Envelope) -> bool:
    """Whether its push makes the job ready or delayed. A wait for no weight ends at once."""
    return job.wait.weight <= 0 if job.wait else not job.failed


def can_start(job: Envelope) -> bool:
    """Whether a pushed job is ready, or time alone will make it so, which workers must hear of."""
    wait = job.wait
    return wait is None or wait.weight <= 0 or (wait.seconds is not None and not wait.fails)


def waiting_state(wait: Wait, start: int) -> tuple[int, int]:
    """The `state` and `at` of a job whose wait begins at `start`."""
    if wait.seconds is None:
        return WAITING, start
    return WAITING_TO_FAIL if wait.fails else WAITING_TO_RUN, start + micros(wait.seconds)


def ready_after(wait: Wait, end: int) -> int:
    """When a job is ready if a signal ends its wait at `end`."""
    return max(end + micros(wait.delay), micros(wait.not_before or 0))


def encode_wait(wait: Wait) -> str:
    return msgspec.json.encode(wait).decode()


@lru_cache(maxsize=1024)
def decode_wait(text: str) -> Wait:
    return msgspec.json.decode(text, type=Wait)
