"""On SQL a count reads an index entry for every job, so no command makes one that it can spare."""

import pytest

from queuekit.admin import changing

pytestmark = pytest.mark.stores("sqlite")

COUNTS = {
    "stats": 1,
    "doctor": 1,
    "jobs": 1,
    "jobs --queue mail": 0,
    "jobs --queue absent": 1,
    "jobs --queue mail --state running": 0,
    "failed --queue broken": 0,
    "failed --queue default": 0,
    "retry --all": 1,
    "retry --all --queue broken": 1,
    "retry --all --queue default": 0,
    "prune --hours 1 --force": 1,
    "prune --hours 1 --force --queue broken": 1,
    "prune --hours 1 --force --queue default": 0,
    "clear --force --queue mail": 1,
    "clear --force --queue broken": 0,
    "pause mail": 0,
    "pause absent": 0,
    "resume mail": 0,
    "restart": 0,
    "show {failed}": 0,
    "retry {failed}": 0,
    "forget {failed}": 0,
    "cancel {ready}": 0,
    "dispatch other.job": 0,
}


@pytest.mark.parametrize(("command", "expected"), COUNTS.items())
def test_a_command_counts_once_or_not_at_all(cli, counted, command, expected):
    (ready,), (failed,) = cli.push(queue="mail"), cli.fail(queue="broken")
    cli(*command.format(ready=ready, failed=failed).split())
    assert counted.call_count == expected


def test_a_queue_of_only_failed_jobs_is_known(cli):
    cli.fail(queue="broken")
    assert "Did you mean broken?" in cli.error("retry", "--all", "--queue", "borken")
    assert cli.run("pause", "broken").err == ""


def test_pausing_an_unknown_queue_offers_the_nearest(cli):
    cli.push(queue="mail")
    assert "named 'mial' yet. Did you mean mail?" in cli.run("pause", "mial").err


def test_clear_tells_of_later_jobs_without_counting_them(cli, counted, monkeypatch):
    def withdraw(store, jobs, real=changing.withdraw):
        cli.push()
        return real(store, jobs)

    cli.push(2)
    monkeypatch.setattr(changing, "withdraw", withdraw)
    result = cli.run("clear", "--queue", "default", "--force")
    assert "Removed 2 jobs" in result.out and "Jobs kept arriving" in result.err
    assert counted.call_count == 1
