"""Makes a wait for a task raise if the waiting code's own transaction still holds that task."""

from collections.abc import Iterator
from typing import Any

from celery.result import AsyncResult, ResultSet

from queuekit.contracts.spec import read_headers
from queuekit.errors import QueueError
from queuekit.transactions import callers
from queuekit.transactions.patching import Patches


def refuse_waits_for_held_tasks() -> None:
    patches = Patches()
    for owner, names in (AsyncResult, "get wait"), (ResultSet, "join join_native"):
        for name in names.split():
            _check_before(patches, owner, name)
    patches.apply()


def _check_before(patches: Patches, owner: type, name: str) -> None:
    @patches.wraps(owner, name)
    def wait(result: Any, *args: Any, **kwargs: Any) -> Any:
        held = {read_headers(job.headers).task_id: job.name for job in callers.held_jobs()}
        for id in _needed_by(result) if held else ():
            if id in held and not getattr(result, "ignored", False):
                raise QueueError(
                    f"The task {held[id]} {id} is held until its transaction commits, and the code "
                    "that waits for its result is inside that transaction. Commit first."
                )
        return wait(result, *args, **kwargs)


def _needed_by(result: Any) -> Iterator[str]:
    """The ids of a result's task, of a group's members, and of what comes before them."""
    left, seen = [result], set()
    while left:
        if (each := left.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            left += getattr(each, "parent", None), *getattr(each, "results", ())
            yield str(getattr(each, "id", None))
