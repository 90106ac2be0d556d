"""The program as a real process."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest

from queuekit.contracts import BATCH_JOBS

pytestmark = pytest.mark.stores("sqlite")
PROGRAM = [sys.executable, "-m", "queuekit"]
LOGS_TO_STDOUT = """
    import logging, sys, queuekit

    @queuekit.job
    def send(): ...

    logging.basicConfig(stream=sys.__stdout__)
    queuekit.find("a1").status()
    queuekit.configure(max_attempts=5)
"""


def test_help_and_version(cli):
    assert cli("--version") == f"queuekit {version('queuekit')}\n"
    assert "Commands:" in cli()


def imported(project, *arguments):
    done = project.run("-X", "importtime", *arguments)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_command_loads_only_what_it_needs(project):
    unavoidable = imported(project, "-c", "import typer")  # Its older releases load rich.
    at_start = imported(project, "-c", "import queuekit.cli") - unavoidable
    assert not {"rich", "asyncio", "sqlalchemy", "redis"} & at_start
    loaded = imported(project, "-m", "queuekit", "stats", "--json") - unavoidable
    assert "queuekit.cli.stats" in loaded
    assert not {"queuekit.worker", "queuekit.dashboard", "rich", "redis", "psutil"} & loaded


@pytest.mark.parametrize("command", ["stats", "doctor"])
def test_the_default_file_is_announced_once_and_beside_the_report(make_project, command):
    project = make_project()
    project.write("shop.py", LOGS_TO_STDOUT)
    done = project.cli(command, "--json")
    assert json.loads(done.stdout)
    file = project.path / "queuekit.db"
    assert done.stderr == f"DATABASE_URL is not set, so jobs are kept in {file}\n"


def test_a_closed_pipe_is_quiet(cli):
    cli.push(BATCH_JOBS)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, "jobs", "--json"], **pipes) as process:
        assert process.stdout.readline() == b"[\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_gets_a_question_and_a_bar(cli):
    cli.push(BATCH_JOBS + 1)
    ours, theirs = pty.openpty()
    command, shown = [*PROGRAM, "clear", "--queue", "default"], b""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams):
        os.close(theirs)
        os.write(ours, b"y\n")
        with suppress(OSError):  # how Linux reports the end
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    for part in (b"delete 1,001 ready or delayed jobs", b"Clearing", b"Removed 1,001 jobs"):
        assert part in shown


def test_an_unreachable_store_is_one_line_without_the_password(make_project, tmp_path):
    project = make_project({"DATABASE_URL": f"postgresql://me:secret@/shop?host={tmp_path}"})
    done = project.cli("stats", check=False)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1 and "secret" not in done.stderr
