"""What tests are written with. The fixtures are in tests/conftest.py."""

from tests.servers.waiting import wait_until

from .app import App
from .process import Process
from .project import Project
from .stores import Store

__all__ = ["App", "Process", "Project", "Store", "wait_until"]
