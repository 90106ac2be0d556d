"""`queuekit dispatch` and `queuekit emit`."""

import sys
from contextlib import redirect_stdout
from json import detect_encoding
from typing import Annotated, Any

import msgspec
import typer

from queuekit.admin import emitting
from queuekit.cli import output, typed
from queuekit.cli.connecting import connect, load_jobs, load_settings
from queuekit.cli.options import ConnectionOption, ImportOption, JsonOption
from queuekit.dispatch.job import dispatch_by_name
from queuekit.errors import InvalidJob, suggestion
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import Handler, handlers

_EXAMPLE = """'{"order_id": 42}'"""


def dispatch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as shop.jobs.send_receipt.")],
    arguments: Annotated[
        str,
        typer.Argument(
            metavar="JSON", help=f"Such as {_EXAMPLE}, or - for stdin.", show_default=False
        ),
    ] = "{}",
    queue: Annotated[
        str | None, typer.Option("--queue", "-q", metavar="QUEUE", help="Instead of the job's own.")
    ] = None,
    delay: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Wait so long before it runs.")
    ] = None,
    priority: Annotated[
        int | None, typer.Option(metavar="N", help="From -100 to 100, larger first.")
    ] = None,
    imports: ImportOption = None,
    unchecked: Annotated[
        bool, typer.Option("--no-check", help="Store it as given, without loading the jobs.")
    ] = False,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Dispatch one job."""
    name, values = typed.unquoted(name), _parse(arguments)
    queue = None if queue is None else typed.queue(queue)
    given = {"queue": queue, "delay": delay, "priority": priority, "connection": connection}
    options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if unchecked:
        load_settings(imports)
    elif handler := _handler(name, load_jobs(imports)):
        name = handler.spec.target.name
        # The check runs the application's validators, which may print.
        with redirect_stdout(sys.stderr):
            _check(handler, values)
    # On the `sync` connection the job runs here, and its output must not spoil the JSON.
    with redirect_stdout(sys.stderr if json else sys.stdout):
        handle = dispatch_by_name(name, values, **options)
    if json:
        duplicate = {"duplicate": True} if handle.duplicate else {}
        output.as_json({"id": handle.id, "name": name, "queue": handle.queue, **duplicate})
    elif handle.duplicate:
        output.say(f"{name} is already in {handle.queue} with that key, as {handle.id}")
    else:
        output.say(f"Dispatched {name} to {handle.queue} as {handle.id}")
    if name not in handlers and not unchecked:
        output.note(f"This project has no job {name}, so the name and arguments were not checked.")


def emit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as approved:42.")],
    value: Annotated[
        str,
        typer.Argument(metavar="[JSON]", help="Its value, or - for stdin.", show_default=False),
    ] = "",
    keep: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Keep it so long, and not for 7 days.")
    ] = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Send an event to the durable jobs that wait for it."""
    name, data = typed.unquoted(name), emitting.parse_value(_typed_json(value))
    is_new = emitting.emit(connect(connection), name, data, keep)
    if json:
        output.as_json({"event": name, "first": is_new})
    elif is_new:
        output.say(f"Emitted {name}.")
    else:
        output.say(f"{name} has been emitted before, and its first value stays.")


def _typed_json(text: str) -> str:
    if text == "-":
        data = sys.stdin.buffer.read()
        text = data.decode(detect_encoding(data), "surrogateescape")
    text = text.strip()
    # cmd.exe does not remove single quotes.
    return text[1:-1] if text[:1] == text[-1:] == "'" else text


def _parse(text: str) -> dict[str, Any]:
    text = _typed_json(text)
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidJob(
            f"The arguments must be one JSON object by parameter name, such as {_EXAMPLE} "
            f"({error})."
        ) from None


def _handler(name: str, modules: list[str]) -> Handler | None:
    """Find a job by its full name, or by its function's name if that is unique.

    Returns None if the name may be that of another program's job.
    """
    if name in handlers:
        return handlers[name]
    # A job can be in `handlers` under aliases too, and must not count as several.
    ending = (each for known, each in handlers.items() if known.endswith(f".{name}"))
    matches = sorted({each.spec.target.name for each in ending})
    if len(matches) == 1:
        return handlers[matches[0]]
    if matches:
        raise InvalidJob(f"{name!r} could be {' or '.join(matches)}. Give the whole name.")
    spellings = {known.rpartition(".")[2] for known in handlers} if "." not in name else set()
    is_ours = name.rpartition(".")[0] in modules
    hint = suggestion(name.lower(), {*handlers, *spellings}, 0.6 if is_ours else 0.85)
    if hint or is_ours:
        raise InvalidJob(
            f"This project has no job {name!r}.{hint} If another program runs it, add --no-check."
        )
    return None


def _check(handler: Handler, values: dict[str, Any]) -> None:
    try:
        handler.arguments.decode(msgspec.json.encode(values))
    except (Corrupt, Mismatch) as error:
        reason = str(error).partition(": ")[2]
        takes = ", ".join(map(str, handler.parameters.by_name.values()))
        raise InvalidJob(
            f"{handler.spec.target.name}: {reason}. It takes {takes or 'no arguments'}."
        ) from None
