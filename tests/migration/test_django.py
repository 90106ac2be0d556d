"""Django's tasks report the same before and after a migration."""

import json
import os

import pytest

from queuekit.contracts.retry import LOST
from tests.django.test_tasks import python, script, site  # noqa: F401
from tests.servers.waiting import wait_until

ENQUEUE = """
    from shop import tasks
    results = {
        "done": tasks.echo.using(priority=3).enqueue(1, 2, 3, named="é", more=[4]),
        "failed": tasks.broken.enqueue(),
        "retrying": tasks.flaky.enqueue(),
        "leased": tasks.stuck.enqueue(),
        "ready": tasks.add.using(queue_name="mail").enqueue(1, b=2),
    }
    print(json.dumps({name: each.id for name, each in results.items()}))
"""
DESCRIBE = """
    from shop import tasks

    def describe(result):
        times = result.enqueued_at, result.started_at, result.last_attempted_at, result.finished_at
        return {
            "status": result.status,
            "call": [result.args, result.kwargs, result.task.priority, result.task.queue_name],
            "value": result.return_value if result.status == "SUCCESSFUL" else None,
            "errors": [[each.exception_class_path, each.traceback] for each in result.errors],
            "workers": result.worker_ids,
            "times": [each.timestamp() if each else 0 for each in times],
        }

    ids = json.loads(os.environ["IDS"])
    print(json.dumps({k: describe(default_task_backend.get_result(id)) for k, id in ids.items()}))
"""


def test_tasks_keep_their_arguments_errors_and_times(site, old):  # noqa: F811
    new = site.env["PYTHONPATH"]
    site.env["PYTHONPATH"] = os.pathsep.join([old["PYTHONPATH"], new])
    site.env["IDS"] = json.dumps(script(site, ENQUEUE))
    worker = site.worker("--queue", "default", "--processes", 1, "--concurrency", 4)
    for text in "done     shop.tasks.echo", "failed   shop.tasks.broken", "retrying shop.tasks.fl":
        worker.wait_for_output(text)
    statuses = {"done": "SUCCESSFUL", "failed": "FAILED", "leased": "RUNNING"}

    def is_halfway():
        return statuses.items() <= {(k, v["status"]) for k, v in script(site, DESCRIBE).items()}

    wait_until(is_halfway, 30, "the old worker")
    worker.kill()
    before = script(site, DESCRIBE)

    site.env["PYTHONPATH"] = new
    assert "4 Django tasks" in site.cli("migrate").stdout
    after = script(site, DESCRIBE)
    assert after["leased"].pop("status") == "READY"
    assert [text for _, text in after["leased"].pop("errors")] == [LOST]
    # A failed task now ends when its job has failed, which is just after its handler has raised.
    assert after["failed"]["times"].pop() >= before["failed"]["times"].pop() > 0
    for name, task in after.items():
        assert task.pop("times") == pytest.approx(before[name]["times"], abs=1e-3), name
        assert task.items() <= before[name].items(), name
    assert after["retrying"]["errors"][0][0] == "builtins.ValueError"

    site.cli("work", "--queue", "mail", "--stop-when-empty", "--processes", 1)
    assert script(site, DESCRIBE)["ready"]["value"] == 3
