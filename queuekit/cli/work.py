"""`queuekit work`: its flags, checked."""

import math
import re
from typing import Annotated, Any

import typer

from queuekit.cli import typed
from queuekit.cli.options import CeleryOption, ConnectionOption
from queuekit.errors import ConfigError


def _flag(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def work(
    connection: ConnectionOption = None,
    queue: Annotated[
        list[str] | None,
        _flag("--queue", "-q", metavar="A,B", help="These queues, in strict order. [all, in turn]"),
    ] = None,
    processes: Annotated[
        int | None, _flag(metavar="N", help="Runner processes. [usable CPUs, at most 8]")
    ] = None,
    concurrency: Annotated[int, _flag(metavar="N", help="Jobs at once in each process. [1]")] = 1,
    imports: Annotated[
        list[str] | None,
        _flag("--import", metavar="MODULE", help="Modules that hold jobs. [found by a search]"),
    ] = None,
    celery: CeleryOption = None,
    id: Annotated[
        str | None,
        _flag(metavar="NAME", help="A lasting name, by which a restart takes its jobs back."),
    ] = None,
    tries: Annotated[
        int | None, _flag(metavar="N", help="max_attempts, for jobs that set none.")
    ] = None,
    timeout: Annotated[
        float | None, _flag(metavar="SECONDS", help="For jobs that set none. [600]")
    ] = None,
    max_jobs: Annotated[int | None, _flag(metavar="N", help="Exit after so many jobs.")] = None,
    runner_jobs: Annotated[
        int | None, _flag(metavar="N", help="Replace a runner after so many jobs.")
    ] = None,
    max_time: Annotated[float | None, _flag(metavar="SECONDS", help="Exit after so long.")] = None,
    memory: Annotated[
        str | None, _flag(metavar="MB", help="Replace a runner that has grown past this.")
    ] = None,
    grace: Annotated[
        float | None,
        _flag(
            metavar="SECONDS", help="For running jobs after a signal. [25; no limit with --celery]"
        ),
    ] = None,
    stop_when_empty: Annotated[
        bool, _flag("--stop-when-empty", help="Exit once nothing is ready.")
    ] = False,
    balance: Annotated[
        str, _flag(metavar="off|simple|auto", help="By queue order, evenly, or by backlog. [off]")
    ] = "off",
    min_processes: Annotated[
        int | None, _flag(metavar="N", help="The fewest runners under --balance auto. [1]")
    ] = None,
    reload: Annotated[
        bool, _flag("--reload", help="Replace the runners when a Python file changes.")
    ] = False,
    metrics_port: Annotated[
        int | None, _flag(metavar="PORT", help="Serve Prometheus metrics.")
    ] = None,
    metrics_host: Annotated[
        str, _flag(metavar="ADDRESS", help="Where to serve them. [127.0.0.1]")
    ] = "127.0.0.1",
    log_format: Annotated[str, _flag(metavar="text|json", help="[text]")] = "text",
    quiet: Annotated[bool, _flag("--quiet", help="Log only warnings and errors.")] = False,
) -> None:
    """Run jobs."""
    from queuekit.worker.options import Options, default_processes
    from queuekit.worker.supervisor import main as supervisor

    _check_range("--processes", processes, 1, 256)
    _check_range("--concurrency", concurrency, 1, 10_000)
    _check_range("--grace", grace, 0)
    for flag, limit in {
        "--tries": tries,
        "--max-jobs": max_jobs,
        "--runner-jobs": runner_jobs,
    }.items():
        _check_range(flag, limit, 1)
    for flag, seconds in {"--timeout": timeout, "--max-time": max_time}.items():
        _check_range(flag, seconds, 0.001)
    _check_range("--metrics-port", metrics_port, 1, 65535)
    _check_range("--min-processes", min_processes, 1, processes or 256)
    mode = _choice("--balance", balance, "off", "simple", "auto")
    if min_processes and mode != "auto":
        raise ConfigError("--min-processes applies only when scaling. Add --balance auto.")
    options = Options(
        connection=connection,
        queues=_queues(queue or []),
        imports=tuple(imports or ()),
        celery=celery,
        processes=processes or max(default_processes(), min_processes or 1),
        concurrency=concurrency,
        id=None if id is None else _id(id),
        tries=tries,
        timeout=timeout,
        max_jobs=max_jobs,
        runner_jobs=runner_jobs,
        max_time=max_time,
        memory=None if memory is None else _bytes(memory),
        grace=grace if grace is not None else math.inf if celery else Options().grace,
        stop_when_empty=stop_when_empty,
        log_format=_choice("--log-format", log_format, "text", "json"),
        quiet=quiet,
        balance=mode,
        min_processes=min_processes or 1,
        reload=reload,
        metrics_host=metrics_host.strip(),
        metrics_port=metrics_port,
    )
    supervisor.work(options)


def _check_range(flag: str, value: float | None, least: float, most: float = math.inf) -> None:
    if value is not None and not least <= value <= min(most, 1e15):
        rule = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ConfigError(f"{flag} {value:g} must be {rule}. Leave it out for the default.")


def _choice(flag: str, value: str, *choices: str) -> Any:
    if (chosen := value.strip().lower()) not in choices:
        raise ConfigError(f"{flag} {value!r} must be one of {', '.join(choices)}.")
    return chosen


def _queues(given: list[str]) -> tuple[str, ...]:
    names = [name for name in ",".join(given).split(",") if name.strip()] or given
    return tuple(dict.fromkeys(map(typed.queue, names)))


def _id(given: str) -> str:
    if not (given.strip().isprintable() and 0 < len(given.strip()) <= 200):
        raise ConfigError(f"--id {given[:100]!r} must be 1 to 200 printable characters.")
    return given.strip()


def _bytes(given: str) -> int:
    size = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?(?:([mg])i?b?)?", given.strip().lower())
    if not size or not float(size[1]):
        raise ConfigError(f"--memory {given!r} must be megabytes, such as 512, 512MB or 2GB.")
    return round(float(size[1]) * (1 << (30 if size[2] == "g" else 20)))
