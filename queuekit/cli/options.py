"""The arguments and options that several commands share."""

from typing import Annotated

import typer

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The id of a job or a batch.")]
ConnectionOption = Annotated[
    str | None,
    typer.Option(
        "--connection", metavar="NAME", help="A named connection or a backend, such as redis."
    ),
]
ImportOption = Annotated[
    list[str] | None, typer.Option("--import", metavar="MODULE", help="Where the jobs are.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForceOption = Annotated[bool, typer.Option("--force", "-f", help="Do not ask first.")]
QueueOption = Annotated[
    str | None, typer.Option("--queue", "-q", metavar="QUEUE", help="Only this queue.")
]
LimitOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="At most so many: 50, or all with --json. 0 is all."),
]
OffsetOption = Annotated[int, typer.Option(min=0, metavar="N", help="Skip so many first.")]
CursorOption = Annotated[
    str, typer.Option("--cursor", metavar="CURSOR", help="Go on where a listing has stopped.")
]
CeleryOption = Annotated[
    str | None,
    typer.Option(
        metavar="APP", help="A Celery application, as `celery -A` takes it.", show_default=False
    ),
]
