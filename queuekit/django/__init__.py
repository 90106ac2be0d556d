"""A backend for Django's Tasks framework: `"BACKEND": "queuekit.django.TaskBackend"`."""

import django

from queuekit.errors import ConfigError

if django.VERSION < (6,):
    raise ConfigError(
        f"The Tasks framework came with Django 6, and this is {django.get_version()}. Upgrade, or "
        "remove TASKS and use queuekit's @job, which needs no backend."
    )

from queuekit.django.backend import TaskBackend

__all__ = ["TaskBackend"]
