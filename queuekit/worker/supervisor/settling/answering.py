"""Answers the requests of durable handlers. Those that come during one call share the next."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, get_args

from queuekit.lifecycle.durable import requests
from queuekit.lifecycle.durable.requests import STALE, Question, Request
from queuekit.worker.protocol import Answered
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.store_client import StoreClient

Reply = Callable[[Answered], None]
LostLeases = Callable[[], Awaitable[Collection[tuple[str, str]]]]
"""Waits until the worker knows which leases it has lost, and gives their ids and tokens."""


class Answering:
    """Each kind of request has a duty of its own, so that a large call holds up no step."""

    def __init__(self) -> None:
        kinds = get_args(Request)
        self._open: dict[type, list[tuple[Reply, int, Question]]] = {kind: [] for kind in kinds}
        self._arrived = {kind: Notifier() for kind in kinds}

    def add(self, reply: Reply, number: int, question: Question) -> None:
        kind = type(question.request)
        self._open[kind].append((reply, number, question))
        self._arrived[kind].notify()

    def duties(self, client: StoreClient, lost: LostLeases) -> list[Coroutine[Any, Any, None]]:
        return [self._run(client, kind, lost) for kind in self._open]

    async def _run(self, client: StoreClient, kind: type, lost_leases: LostLeases) -> None:
        while True:
            await self._arrived[kind].until(lambda: self._open[kind])
            taken, self._open[kind] = self._open[kind], []
            questions = [question for *_, question in taken]
            answers = await client.call_with_retries(
                requests.answer, client.backend, questions, urgent=True
            )
            # If this worker was frozen meanwhile, another may have run the job's next step.
            lost, by_runner = await lost_leases(), defaultdict(list)
            for (reply, number, asked), answer in zip(taken, answers, strict=True):
                by_runner[reply].append(
                    (number, STALE if (asked.id, asked.token) in lost else answer)
                )
            for reply, own in by_runner.items():
                reply(Answered(own))
