"""`queuekit health`."""

from typing import Annotated

import typer

from queuekit.cli import output
from queuekit.cli.connecting import connect
from queuekit.cli.options import ConnectionOption, JsonOption
from queuekit.errors import ConfigError, QueueError
from queuekit.settings import project
from queuekit.settings.connections import configuration


def health(
    id: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the worker with this --id.")
    ] = None,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a fault may last unreported.")
    ] = 10,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Exit 0 if this project's workers on this machine are able to work."""
    from queuekit.admin import health as probe

    if not patience >= 2:
        raise ConfigError(f"--patience {patience:g} must be at least 2 seconds.")
    root, id = project.find_root(), id.strip() if id else None
    named = f" with the id {id}" if id else ""
    absence = f"No worker of {root}{named} runs on this machine."
    found = [each for each in probe.from_files(root) if id in (None, each.id)]
    if found and connection:
        name = configuration().connection(connection).name
        found = [each for each in found if each.connection in ("", name)]
    if not found:
        from queuekit.admin.doctor import is_set_up

        try:
            chosen = connect(connection)
            if is_set_up(chosen):
                found = [e for e in probe.from_store(chosen.backend, root) if id in (None, e.id)]
        except QueueError as error:
            absence = f"No worker of {root} answers here, and the store cannot be asked. {error}"
    workers = [probe.judge(each, patience) for each in found]
    troubled = [worker for worker in workers if not worker.healthy]
    healthy = bool(workers) and not troubled
    reason = " ".join(worker.reason for worker in troubled or workers) or absence
    if json:
        output.as_json({"healthy": healthy, "reason": reason, "workers": workers})
    else:
        output.say(reason)
    raise typer.Exit(int(not healthy))
