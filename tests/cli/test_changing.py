import io
import sqlite3
from contextlib import closing

import pytest

from queuekit import ConnectionFailed
from queuekit.admin import changing
from queuekit.contracts import BATCH_JOBS, Outcome, Settlement

pytestmark = pytest.mark.stores("sqlite")


class Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("command", [("clear", "--queue", "default"), ("prune", "--hours", 1)])
def test_a_removal_asks_first(cli, monkeypatch, command):
    cli.push(), cli.fail()
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "--force" in cli.error(*command)
    for answer in ("n\n", "\n", ""):
        monkeypatch.setattr("sys.stdin", Keyboard(answer))
        assert cli.run(*command).status != 0
    assert sum(cli.counts()) == 2
    monkeypatch.setattr("sys.stdin", Keyboard("y\n"))
    cli(*command)
    assert sum(cli.counts()) == 1


def test_clear_ends_while_producers_outrun_it(cli):
    cli.push(BATCH_JOBS + 1)
    later = []
    removed = changing.clear(cli.backend, "default", lambda *_: later.extend(cli.push(BATCH_JOBS)))
    assert removed == BATCH_JOBS + 1
    assert cli.ids("jobs", "--state", "ready") == later[::-1]


def test_retry_ends_while_the_jobs_fail_again(cli):
    def fail_again(done, total):
        jobs = cli.backend.reserve("default", 10, "token", 60).jobs
        cli.backend.settle(Settlement("default", outcomes=[Outcome(job, "fail") for job in jobs]))

    cli.fail(3)
    assert changing.retry_all(cli.backend, None, fail_again) == 3
    assert cli.counts() == (0, 0, 0, 3)


@pytest.mark.parametrize(("cause", "status"), [(KeyboardInterrupt, 130), (ConnectionFailed, 1)])
def test_an_interrupted_command_says_how_far_it_came(cli, monkeypatch, cause, status):
    def cancel(queue, ids, *more, real=cli.backend.cancel, **options):
        if len(ids) < BATCH_JOBS:
            raise cause
        return real(queue, ids, *more, **options)

    cli.push(BATCH_JOBS + 1)
    monkeypatch.setattr(cli.backend, "cancel", cancel)
    result = cli.run("clear", "--queue", "default", "--force")
    assert result.status == status
    assert "Clearing: 1,000 of 1,001\nStopped after 1,000 jobs." in result.err


@pytest.mark.parametrize("command", ["retry", "forget"])
def test_a_wrong_id_does_not_hold_up_the_others(cli, command):
    (ready,), failed = cli.push(), cli.fail(2)
    line = cli.error(command, ready, f" {failed[0].upper()}, '{failed[1]}'", "absent")
    assert f"{ready} is ready, not failed" in line and "absent" in line
    assert cli.ids("failed") == []
    assert ready in cli.ids("jobs")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["show", "absent"], "There is no job 'absent'"),
        (["show", "é\0" * 200], "There is no job"),
        (["show", "18f6e95d"], "Give the whole id"),
        (["show", "0" * 32], "The history of finished jobs is empty"),
        (["forget", " "], "id is empty"),
        (["retry"], "--all"),
        (["retry", "a", "--all"], "either"),
        (["retry", "a", "--queue", "mail"], "goes with --all"),
        (["retry", "--all", "--queue", ""], "must be 1 to 80"),
        (["clear", "--queue", "mial", "--force"], "Did you mean mail?"),
        (["jobs", "--queue", "MAIL"], "Did you mean mail?"),
        (["jobs", "--state", "faild"], "Did you mean failed?"),
        (["jobs", "--arg", "order_id"], "must be NAME=VALUE"),
        (["jobs", "--since", "2"], "such as 90s"),
        (["jobs", "--since", "01/02/2030"], "such as 90s"),
        (["jobs", "--cursor", "x"], "not the cursor of a search"),
        (["prune", "--force"], "Give either --hours"),
        (["prune", "--force", "--hours", 0, "--results"], "Give either --hours"),
        (["jobs", "--limit", -1], "queuekit jobs --help"),
        (["pause", "a b"], "must be 1 to 80"),
        (["resume", "mial"], "Did you mean mail?"),
        (["prune", "--hours", "nan", "--force"], "at least 0"),
        (["prune", "--hours", -1, "--force"], "at least 0"),
        (["clear"], "Missing option '--queue'"),
        (["stat"], "No such command"),
        (["stats", "--connection", "absent"], "There is no connection 'absent'"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, command, expected):
    cli.push(queue="mail"), cli.fail(queue="mail"), cli("pause", "mail")
    assert expected in cli.error(*command)
    assert cli.counts("mail") == (1, 0, 0, 1)


def test_clearing_an_empty_queue_succeeds_with_a_note(cli):
    cli.push(queue="shard1")
    result = cli.run("clear", "--queue", "shard2")
    assert (result.status, result.out) == (0, "Removed 0 jobs from shard2.\n")
    assert "queuekit stats" in result.err


def test_the_printed_sql_makes_a_working_store(cli, folder, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "sqlite:///own.db")
    monkeypatch.setenv("QUEUE_AUTO_MIGRATE", "false")
    script = cli("migrate", "--sql")
    assert "queuekit migrate" in cli.error("stats")
    with closing(sqlite3.connect(folder.path / "own.db")) as database:
        database.executescript(script)
    assert cli.counts() == (0, 0, 0, 0)
