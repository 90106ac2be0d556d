"""`queuekit doctor`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Annotated

import typer

from queuekit.cli import output
from queuekit.cli.options import ConnectionOption, JsonOption
from queuekit.contracts import Finding
from queuekit.jobs.handler import handlers
from queuekit.settings.connections import configuration
from queuekit.text import plural


def doctor(
    imports: Annotated[
        list[str] | None, typer.Option("--import", metavar="MODULE", help="Where the jobs are.")
    ] = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Check the set-up, and say how to fix what is wrong."""
    from queuekit.operations.doctor import examine, guarded, versions

    with redirect_stdout(sys.stderr):  # what the application prints must not spoil the report
        (loading,) = guarded("application", lambda: _load(imports or []))
    names = None if loading.level == "error" else set(handlers)
    findings = [versions(), loading]
    for each in guarded(
        "connection", lambda: iter(examine(configuration().connection(connection), names))
    ):
        if each.level == "ok" or each.text not in (known.text for known in findings):
            findings.append(each)
    errors = sum(each.level == "error" for each in findings)
    if json:
        output.as_json({"ok": not errors, "findings": findings})
    else:
        _show(findings, errors)
    raise typer.Exit(int(bool(errors)))


def _load(imports: list[str]) -> Iterator[Finding]:
    from queuekit import application

    modules = application.load(imports)
    if handlers:
        text = f"{plural(len(handlers), 'job')} in {plural(len(modules), 'module')}"
        yield Finding("application", "ok", text)
    else:
        fix = "Run this in your project's folder, or name the modules with --import."
        yield Finding("application", "warning", "No @job was found.", fix)


def _show(findings: list[Finding], errors: int) -> None:
    width = max(len(each.topic) for each in findings)
    for each in findings:
        output.say(f"{each.level:<7}  {each.topic:<{width}}  {' '.join(each.text.split())}")
        if each.fix:
            output.say(f"{'':<{width + 9}}  Fix: {each.fix}")
    warnings = sum(each.level == "warning" for each in findings)
    output.say()
    output.say(f"{plural(errors, 'error')}, {plural(warnings, 'warning')}.")
