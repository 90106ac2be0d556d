# mypy: disable-error-code="import-not-found, untyped-decorator"
import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.adapters import become, setting, tally

broker = RedisBroker(url=os.environ["BENCH_URL"])
dramatiq.set_broker(broker)


@dramatiq.actor
def empty(number: int) -> None:
    tally.start(number)


def work() -> None:
    os.environ["dramatiq_queue_prefetch"] = "1000"  # noqa: SIM112
    become("dramatiq", __name__, "--processes", "1", "--threads", setting())


def dispatch(number: int) -> None:
    empty.send(number)


def unfinished() -> int:
    # A message stays in this hash until it is acknowledged, or moves to the dead letters.
    return sum(broker.client.hlen(f"dramatiq:{queue}.msgs") for queue in ("default", "default.XQ"))
