"""The application that Celery's fixtures build in their own process, for a worker in another."""

import os
from importlib import import_module

from celery.contrib.testing.app import TestApp

import queuekit.celery  # noqa: F401

app = TestApp(
    config={
        "broker_url": os.environ["TEST_BROKER"],
        "result_backend": os.environ["TEST_BACKEND"],
        "result_extended": True,
        "task_create_missing_queues": False,
    }
)
app.set_current()
app.set_default()
import_module("celery.contrib.testing.tasks")
app.register_task(import_module("t.integration.tasks").ClassBasedAutoRetryTask)
