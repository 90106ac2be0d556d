"""The `queuekit` command. Its modules load rich, asyncio and the backends only on use."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Annotated, Any, NoReturn

import typer

from queuekit.cli import (
    changing,
    dispatching,
    listing,
    moving,
    output,
    schema,
    showing,
    stats,
    steering,
)
from queuekit.cli.dashboard import dashboard
from queuekit.cli.doctor import doctor
from queuekit.cli.health import health
from queuekit.cli.schedule import schedule
from queuekit.cli.work import work
from queuekit.contracts.system import can_run_workers
from queuekit.errors import ConfigError, QueueError

_INTERRUPTED, _PIPE_CLOSED = 130, 141
_SERVICES = ("work", "dashboard")
"""These commands run for long and write a log. The others print a report."""
# Typer's errors descend from click's until it bundled click, and from a class of its own later.
_UsageError: Any = [each for each in typer.BadParameter.__mro__ if hasattr(each, "exit_code")][-1]


@wraps(work)
def _work_where_possible(**flags: Any) -> None:
    if not can_run_workers():
        raise ConfigError(
            "`queuekit work` needs Linux or macOS. On Windows, run the worker in WSL or a "
            "container, or set QUEUE_CONNECTION=sync to run jobs where they are dispatched."
        )
    work(**flags)


app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    _work_where_possible,
    *(
        stats.stats,
        dispatching.dispatch,
        dispatching.emit,
        listing.jobs,
        showing.show,
        listing.failed,
    ),
    *(
        changing.cancel,
        changing.run_now,
        changing.retry,
        changing.forget,
        changing.prune,
        changing.clear,
    ),
    *(steering.pause, steering.resume, steering.restart, moving.move, schema.migrate),
    *(doctor, health, schedule, dashboard),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _program(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run, inspect and manage background jobs."""
    if version:
        from importlib import metadata

        print("queuekit", metadata.version("queuekit"))
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())
    elif context.invoked_subcommand not in _SERVICES:
        context.with_resource(output.log_as_notes())
        _collect_less_garbage()


def _collect_less_garbage() -> None:
    """A short command would spend a quarter of its time on searching its imports for garbage."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output at exit, which would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _PIPE_CLOSED
    except (KeyboardInterrupt, typer.Abort):
        status = _INTERRUPTED
    sys.exit(status)


def _build() -> Any:
    """Build the command line, making sure that a missing argument is reported.

    With click 8.3, typer 0.16 and 0.17 would pass None for it instead.
    """
    program: Any = typer.main.get_command(app)
    for each in program.commands.values():
        for parameter in each.params:
            if parameter.required:
                parameter.value_is_missing = partial(_is_missing, parameter.value_is_missing)
    return program


def _is_missing(original: Callable[[object], bool], value: object) -> bool:
    return value is None or original(value)


def _run(arguments: Sequence[str] | None) -> int:
    try:
        status = _build().main(arguments, "queuekit", standalone_mode=False)
    except QueueError as error:
        output.note(f"Error: {error}")
        return 1
    except _UsageError as error:
        message = " ".join(error.format_message().split())
        if context := getattr(error, "ctx", None):
            stop = "" if message.endswith((".", "?")) else "."
            message += f"{stop} See `{context.command_path} --help`."
        output.note(f"Error: {message}")
        return int(error.exit_code)
    return status if isinstance(status, int) else 0
