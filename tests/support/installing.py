"""Gives a project a module of jobs that the test's own process can dispatch too."""

import importlib.util
import sys

import queuekit

from . import ledger


def install(app, source, monkeypatch):
    """The module is named `jobs`. This process is then configured as the project is."""
    spec = importlib.util.spec_from_file_location("jobs", app.project.write("jobs.py", source))
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "ledger", ledger)
    monkeypatch.setattr(ledger, "FILE", app.project.path / ledger.FILE.name)
    spec.loader.exec_module(module)
    app.project.env["QUEUE_IMPORTS"] = "jobs"
    queuekit.configure(**app.project.env)
    return module
