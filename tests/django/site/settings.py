import json
import os

SECRET_KEY = "test"
DEBUG = "SITE_DEBUG" in os.environ
INSTALLED_APPS = ["shop", "vendor"]
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}
DATABASES = {"default": json.loads(os.environ.get("SITE_DATABASE", "null")) or SQLITE}
QUEUEKIT = {"BACKEND": "queuekit.django.TaskBackend", "QUEUES": ["default", "mail"]}
TASKS = {
    "default": QUEUEKIT,
    "patient": QUEUEKIT | {"OPTIONS": {"max_attempts": 3, "backoff": 10}},
    "hasty": QUEUEKIT | {"OPTIONS": {"timeout": 2}},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
