"""The main path of each command, on every default store."""

import time

from queuekit.contracts import BATCH_JOBS

MANY = BATCH_JOBS + 5


def test_jobs_are_counted_listed_and_cleared(cli):
    running = cli.push()
    cli.backend.reserve("default", 1, "token", 600)
    ready, delayed, failed = cli.push(MANY), cli.push(2, delay=600), cli.fail()
    mail = cli.push(queue="mail")
    cli.push(queue="@internal")
    assert list(cli.json("stats")["queues"]) == ["default", "mail"]
    assert cli.counts() == (MANY, 2, 1, 1)
    ready, delayed = ready[::-1], delayed[::-1]
    assert cli.ids("jobs", "--queue", "default") == delayed + ready + running + failed
    assert sorted(cli.ids("jobs")) == sorted(delayed + ready + mail + running + failed)
    assert cli.ids("jobs", "--offset", 1, "--limit", 3) == [delayed[1], *ready[:2]]
    assert cli.ids("jobs", "--queue", "default", "--state", "Delayed") == delayed

    assert cli("clear", "--queue", "default", "--force") == "Removed 1,007 jobs from default.\n"
    assert cli.counts() == (0, 0, 1, 1) and cli.ids("jobs", "--state", "ready") == mail
    assert sorted(cli.ids("jobs", "--state", "cancelled")) == sorted(ready + delayed)


def test_failed_jobs_are_listed_pruned_forgotten_and_retried(cli):
    now = time.time()
    old, mail = cli.fail(MANY, at=now - 7200), cli.fail(at=now - 60, queue="mail")
    new = cli.fail(MANY, at=now - 30)
    assert cli.ids("failed") == (old + mail + new)[::-1]
    expected = {"id": mail[0], "name": "shop.send", "attempts": 3, "error": "ValueError: no"}
    assert expected.items() <= cli.json("failed", "--queue", "mail")[0].items()

    assert cli.json("prune", "--hours", 1, "--force") == {"removed": MANY, "batches": 0}
    assert cli("forget", new[0]) == "Removed 1 failed job.\n"
    assert cli.json("retry", new[1], new[2]) == {"retried": 2}
    assert cli.json("show", new[1])["attempts"] == 0
    assert cli.json("retry", "--all", "--queue", "default") == {"retried": MANY - 3}
    assert cli.counts() == (MANY - 1, 0, 0, 0)
    assert cli.ids("failed") == mail
    assert cli.json("prune", "--hours", 0, "--force") == {"removed": 1, "batches": 0}


def test_workers_are_steered_through_the_store(cli):
    assert "up to date" in cli("migrate")
    cli("pause", "mail")
    assert cli.json("stats")["queues"]["mail"]["paused"]
    cli.push(queue="mail")
    assert not cli.backend.reserve("mail", 1, "first", 60).jobs
    assert cli("resume", "mail") == "Resumed mail.\n"
    assert cli.backend.reserve("mail", 1, "second", 60).jobs

    commands = set()
    for _ in range(2):
        cli("restart")
        commands.add(cli.backend.survey().commands["restart"])
    assert len(commands) == 2
