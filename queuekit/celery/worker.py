"""What `--celery APP` adds to a runner's life, and to `queuekit doctor`."""

import logging
import os
import socket
from typing import Any

from celery import Celery, signals
from celery.app.utils import find_app

from queuekit.application.importing import explained
from queuekit.celery import beat, internals, settings, tasks
from queuekit.contracts import Finding
from queuekit.errors import ConfigError, QueueError
from queuekit.jobs.hooks import process_hooks
from queuekit.jobs.running import running
from queuekit.jobs.secrets import Secrets
from queuekit.lifecycle.notices import NOTICE
from queuekit.settings.connections import configuration
from queuekit.text import plural


class Worker:
    """It is also the sender of Celery's worker signals, whose receivers read its attributes."""

    pool_cls = "solo"
    concurrency = 1

    def __init__(self, name: str) -> None:
        self.hostname = f"celery@{socket.gethostname()}"
        self.app: Any = None
        self._name = name

    def load(self) -> None:
        """Import the application and its tasks, as `celery -A` does."""
        root = configuration().root
        with explained(self._name, root, other_way="give --celery what `celery -A` gets"):
            self.app = find_app(self._name)
            if not isinstance(self.app, Celery):
                raise ConfigError("It is not a Celery application.")
            self.app.loader.init_worker()
            self.app.finalize()

    def start(self, level: int, *, is_first: bool) -> None:
        """A runner is not forked, so it also gets the signals of Celery's main process."""
        app, name = self.app, self.hostname
        settings.refuse_unsupported(app, in_worker=True)
        signals.celeryd_init.send(sender=name, instance=self, conf=app.conf, options={})
        signals.worker_init.send(sender=self)
        _set_up_logging(app, level)
        signals.celeryd_after_setup.send(sender=name, instance=self, conf=app.conf)
        app.loader.init_worker_process()
        internals.prepare_to_run(app, name)
        tasks.register(app, name)
        beat.register(app)
        signals.worker_process_init.send(sender=None)
        process_hooks["process_stop"].append(self._stop)
        if is_first:
            signals.worker_ready.send(sender=self)

    def _stop(self) -> None:
        signals.worker_process_shutdown.send(sender=None, pid=os.getpid(), exitcode=0)

    @property
    def runner_jobs(self) -> int:
        return int(self.app.conf.worker_max_tasks_per_child or 0)

    def examine(self) -> list[Finding]:
        own = [name for name in self.app.tasks if not name.startswith("celery.")]
        found = [Finding("celery", "ok", f"{plural(len(own), 'task')} in {self._name}")]
        try:
            tasks.register(self.app)
            beat.register(self.app)
        except QueueError as error:
            text, _, fix = str(error).rpartition(". ")
            found.append(Finding("celery", "error", f"{text}." if text else fix, text and fix))
        return found + settings.findings(self.app)


def _set_up_logging(app: Any, level: int) -> None:
    """The worker's log stays queuekit's, which has a line for each run already."""
    details = {"loglevel": level, "logfile": None, "colorize": False}
    details["format"] = app.conf.worker_log_format
    if not signals.setup_logging.send(sender=None, **details):
        signals.after_setup_logger.send(sender=None, logger=logging.root, **details)
        task_logger = logging.getLogger("celery.task")
        signals.after_setup_task_logger.send(sender=None, logger=task_logger, **details)
    tracer = logging.getLogger("celery.app.trace")
    tracer.setLevel(tracer.level or logging.WARNING)
    requests = logging.getLogger("celery.worker.request")
    requests.addFilter(_is_unreported)
    for logger in tracer, requests:
        logger.addFilter(_without_secrets)


def _is_unreported(record: logging.LogRecord) -> bool:
    """Celery logs a timeout or a crash when told of it, but queuekit has reported it by then."""
    run = running.get(None)
    return not (run and run.job.name == NOTICE and record.levelno >= logging.ERROR)


def _without_secrets(record: logging.LogRecord) -> bool:
    """Celery logs each failure with the task's arguments, and its error may quote them."""
    record.is_task_failure = "traceback" in getattr(record, "data", ())
    if (run := running.get(None)) and (secrets := Secrets(run.job)):
        text = logging.Formatter().format(record)
        record.msg, record.args = "%s", (secrets.scrub(text),)
        record.exc_info = record.exc_text = None
        record.data = {}
    return True
