"""Runs Celery's own integration tests against its worker and queuekit's: `make test-celery`."""
