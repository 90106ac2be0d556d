"""`queuekit doctor`."""

from collections.abc import Iterator

import typer

from queuekit.cli import output
from queuekit.cli.connecting import load_jobs
from queuekit.cli.options import ConnectionOption, ImportOption, JsonOption
from queuekit.contracts import Finding
from queuekit.jobs.handler import handlers
from queuekit.settings.connections import configuration
from queuekit.text import plural


def doctor(
    imports: ImportOption = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Check the set-up, and say how to fix what is wrong."""
    from queuekit.operations.doctor import examine, guarded, versions

    (loading,) = guarded("application", lambda: _load(imports))
    names = None if loading.level == "error" else set(handlers)
    findings = [versions(), loading]
    examined = guarded("connection", lambda: examine(configuration().connection(connection), names))
    for each in examined:  # a store that is down gives several checks the same error
        if each.level == "ok" or each.text not in (known.text for known in findings):
            findings.append(each)
    errors = sum(each.level == "error" for each in findings)
    if json:
        output.as_json({"ok": not errors, "findings": findings})
    else:
        _show(findings, errors)
    raise typer.Exit(int(bool(errors)))


def _load(imports: list[str] | None) -> Iterator[Finding]:
    modules = load_jobs(imports)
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
