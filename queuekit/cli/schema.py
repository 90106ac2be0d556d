"""`queuekit migrate`."""

from typing import Annotated

import typer

from queuekit.cli import output
from queuekit.cli.connecting import open_store
from queuekit.cli.options import ConnectionOption


def migrate(
    sql: Annotated[
        bool, typer.Option("--sql", help="Print the statements for an empty store, and run none.")
    ] = False,
    connection: ConnectionOption = None,
) -> None:
    """Create or upgrade the store's tables."""
    store = open_store(connection)
    if not sql:
        store.migrate()
        output.say(f"{store.address} is up to date.")
    elif script := store.migration_script():
        print(script)
    else:
        output.note(f"{store.address} needs no SQL.")
