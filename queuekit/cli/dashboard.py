"""`queuekit dashboard`."""

from typing import Annotated

import typer

from queuekit.cli import output, typed
from queuekit.cli.connecting import load_jobs, load_settings
from queuekit.cli.options import ConnectionOption, ImportOption
from queuekit.errors import QueueError
from queuekit.settings.connections import configuration


def dashboard(
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="Any but loopback needs QUEUE_DASHBOARD_PASSWORD to be set."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")
    ] = 8787,
    read_only: Annotated[bool, typer.Option("--read-only", help="Allow no changes.")] = False,
    imports: ImportOption = None,
    connection: ConnectionOption = None,
) -> None:
    """Serve the web dashboard."""
    from queuekit.application import Disagreement
    from queuekit.dashboard import require

    require("starlette", "jinja2", "uvicorn")
    from queuekit.dashboard.server import serve

    try:
        load_jobs(imports)
    except QueueError as error:
        # The dashboard starts anyway, because it is most needed when the code is broken.
        if imports or isinstance(error, Disagreement):
            raise
        output.note(f"Schedules may be missing. {error}")
        load_settings()
    address = configuration().connection(connection).backend.address

    def announce(url: str) -> None:
        output.note(f"The dashboard of {address} is at {url} (Ctrl-C stops it).")

    serve(typed.unquoted(host), port, connection, read_only, announce)
