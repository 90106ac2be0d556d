"""The options that several commands share."""

from typing import Annotated

import typer

ConnectionOption = Annotated[
    str | None,
    typer.Option(
        "--connection", metavar="NAME", help="A named connection or a backend, such as redis."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForceOption = Annotated[bool, typer.Option("--force", "-f", help="Do not ask first.")]
