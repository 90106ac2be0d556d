"""Importing this lets a Celery application use the broker URL `queuekit://`.

Celery still does all that is Celery's. `transport` takes its messages and `publishing` stores them
as jobs. In a runner, `tasks` makes each task a handler, and `running` gives the message to Celery's
tracer. `recovery` tells Celery of the ends that it cannot see, such as a kill.
"""

from importlib.util import find_spec

from queuekit.errors import ConfigError

if not find_spec("celery"):
    raise ConfigError("Celery is not installed. Install queuekit with its `celery` extra.")

from celery.signals import beat_init

from queuekit.celery import control, internals, messages, settings, waiting
from queuekit.celery.errors import NotSupported

__all__ = ["NotSupported"]

internals.check()
internals.add_transport("queuekit", "queuekit.celery.transport:Transport")
messages.follow_bodies()
control.take_over_commands()
waiting.refuse_waits_for_held_tasks()
beat_init.connect(settings.refuse_second_scheduler)
