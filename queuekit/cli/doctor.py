"""`queuekit doctor`."""

import typer

from queuekit.cli import output
from queuekit.cli.connecting import load_jobs
from queuekit.cli.options import CeleryOption, ConnectionOption, ImportOption, JsonOption
from queuekit.contracts import Finding
from queuekit.errors import QueueError
from queuekit.jobs.handler import handlers
from queuekit.settings.connections import configuration
from queuekit.text import plural


def doctor(
    imports: ImportOption = None,
    connection: ConnectionOption = None,
    celery: CeleryOption = None,
    json: JsonOption = False,
) -> None:
    """Check the set-up, and say how to fix what is wrong."""
    findings = _examine(imports, connection, celery)
    errors = sum(each.level == "error" for each in findings)
    if json:
        output.as_json({"ok": not errors, "findings": findings})
    else:
        _show(findings, errors)
    raise typer.Exit(int(bool(errors)))


def _examine(imports: list[str] | None, connection: str | None, app: str | None) -> list[Finding]:
    from queuekit.admin.doctor import as_finding, examine, frameworks, guarded, versions
    from queuekit.application import Disagreement, celery_worker

    findings, names = [versions()], None

    def warn(message: str) -> None:
        findings.append(as_finding("application", "warning", message))

    try:
        celery = celery_worker(app)
        modules = load_jobs(imports, warn, celery and celery.load)
        findings += [_summary(modules)] if handlers or not celery else []
        findings += celery.examine() if celery else []
        names = set(handlers)
    except QueueError as error:
        findings.append(as_finding("application", "error", str(error)))
        if isinstance(error, Disagreement):  # A report on either store could mislead.
            return findings
    findings += frameworks()
    for each in guarded(
        "connection", lambda: examine(configuration().connection(connection), names)
    ):
        # A store that is down gives several checks the same error.
        if each.level == "ok" or each.text not in (known.text for known in findings):
            findings.append(each)
    return findings


def _summary(modules: list[str]) -> Finding:
    if jobs := {handler.spec.target.name for handler in handlers.values()}:
        text = f"{plural(len(jobs), 'job')} in {plural(len(modules), 'module')}"
        return Finding("application", "ok", text)
    fix = "Run this in your project's folder, or name the modules with --import."
    return Finding("application", "warning", "No @job was found.", fix)


def _show(findings: list[Finding], errors: int) -> None:
    width = max(len(each.topic) for each in findings)
    for each in findings:
        output.say(f"{each.level:<7}  {each.topic:<{width}}  {' '.join(each.text.split())}")
        if each.fix:
            output.say(f"{'':<{width + 9}}  Fix: {each.fix}")
    warnings = sum(each.level == "warning" for each in findings)
    output.say()
    output.say(f"{plural(errors, 'error')}, {plural(warnings, 'warning')}.")
