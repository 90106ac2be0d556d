import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from weakref import WeakSet

import pytest
import sqlalchemy.log

from queuekit.settings import default_file
from tests import sampling
from tests.servers import BUILDS, Server, ServerMissing
from tests.support import App, Project, Store, stores

_PROJECTS = pytest.StashKey[list[Project]]()
_SETTINGS = ("QUEUE_", "REDIS_", "DATABASE_", "DJANGO_SETTINGS_MODULE")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--servers",
        default="",
        help=f"extra servers for stores('all'): 'all', or some of {','.join(stores.EXTRA)}",
    )
    parser.addoption(
        "--sample-stores",
        action="store_true",
        help="run a test of the core on one of its stores, chosen by the test's name",
    )
    parser.addoption(
        "--quick", action="store_true", help="run every test on one store, and skip the slowest"
    )
    parser.addoption(
        "--require-servers", action="store_true", help="fail, not skip, if a server is missing"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "stores(*names): the stores to run on, by name or as 'default', 'basic' or 'all'"
    )
    config.addinivalue_line(
        "markers", "thorough(*ids): cases that take long, and run only with --servers=all"
    )
    if unknown := set(_extra_servers(config)) - set(stores.EXTRA):
        raise pytest.UsageError(f"--servers: {sorted(unknown)} not in {', '.join(stores.EXTRA)}")
    _remove_settings()  # Collection and wider fixtures run before `clean_environment`.


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    own = [marker.args[0] for marker in metafunc.definition.iter_markers("parametrize")]
    if "store_name" not in metafunc.fixturenames or any("store_name" in names for names in own):
        return
    marker = metafunc.definition.get_closest_marker("stores")
    extra = _extra_servers(metafunc.config)
    cases = []
    for name in stores.expand(marker.args if marker else ["default"], extra):
        unasked = name in BUILDS and name not in extra
        skip = pytest.mark.skipif(unasked, reason=f"needs --servers={name}")
        cases.append(pytest.param(name, marks=skip))
    metafunc.parametrize("store_name", cases)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items if config.getoption("servers") != "all" else ():
        marker = item.get_closest_marker("thorough")
        if marker and item.callspec.id in marker.args:
            item.add_marker(pytest.mark.skip(reason="takes long: `make test-all` runs it"))
    if config.getoption("quick") or config.getoption("sample_stores"):
        items[:] = sampling.sample(items, quick=config.getoption("quick"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]):
    error = call.excinfo.value if call.excinfo else None
    if isinstance(error, ServerMissing) and not _is_required(error, item.config):
        call.excinfo = pytest.CallInfo.from_call(lambda: pytest.skip(str(error)), call.when).excinfo
    report = yield
    if report.failed:
        for project in item.stash.get(_PROJECTS, []):
            for process in project.processes:
                title = f"pid {process.pid}: {' '.join(process.command[1:])[:60]!r}"
                report.sections.append((title, process.output[-20_000:]))
    return report


@pytest.fixture(autouse=True)
def clean_environment() -> None:
    """No test can reach a store that the developer's shell, or an earlier test, points at."""
    _remove_settings()


@pytest.fixture(autouse=True)
def only_own_engines(monkeypatch: pytest.MonkeyPatch) -> None:
    """An engine that an earlier test left in this process must not forbid the default file."""
    own: WeakSet[object] = WeakSet()
    set_echo, refuse = sqlalchemy.log.instance_logger, default_file.refuse_beside

    def note(instance: object, *args: object, **kwargs: object) -> None:
        own.add(instance)  # every new engine passes through here
        set_echo(instance, *args, **kwargs)

    monkeypatch.setattr(sqlalchemy.log, "instance_logger", note)
    monkeypatch.setattr(default_file, "refuse_beside", lambda e: e in own and refuse(e))


@pytest.fixture(scope="session")
def shared_server() -> Iterator[Callable[[str], Server]]:
    """Gives this pytest process's server of a name, starting it on first use."""
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(stores.new_server(name)))


@pytest.fixture
def store(store_name: str, shared_server: Callable[[str], Server]) -> Iterator[Store]:
    """An empty queue on a shared server, which the test must not stop or reconfigure."""
    if store_name == "sqlite":
        with stores.new_server(store_name) as file:
            yield Store.on(file, store_name)
    else:
        yield Store.on(shared_server(stores.server_name(store_name)), store_name)


@pytest.fixture
def own_store(store_name: str) -> Iterator[Store]:
    """An empty queue on a private, durable server, which the test may stop, kill and restart."""
    with stores.new_server(store_name, durable=True) as server:
        yield Store.on(server, store_name)


@pytest.fixture
def make_project(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Project]]:
    projects = request.node.stash.setdefault(_PROJECTS, [])

    def make(env: Mapping[str, str] | None = None) -> Project:
        projects.append(Project(tmp_path_factory.mktemp("project"), env or {}))
        return projects[-1]

    yield make
    for project in projects:
        project.close()


@pytest.fixture
def project(store: Store, make_project: Callable[..., Project]) -> Project:
    return make_project(store.env)


@pytest.fixture
def make_app(make_project: Callable[..., Project]) -> Iterator[Callable[..., App]]:
    with ExitStack() as backends:

        def make(env: Mapping[str, str]) -> App:
            app = App(make_project(env))
            backends.callback(app.backend.close)
            return app

        yield make


@pytest.fixture
def app(store: Store, make_app: Callable[..., App]) -> App:
    return make_app(store.env)


def _extra_servers(config: pytest.Config) -> list[str]:
    names = [name for name in config.getoption("servers").split(",") if name]
    return list(stores.EXTRA) if names == ["all"] else names


def _is_required(missing: ServerMissing, config: pytest.Config) -> bool:
    asked_for = missing.build is None or missing.build in _extra_servers(config)
    return asked_for and config.getoption("require_servers")


def _remove_settings() -> None:
    for key in [key for key in os.environ if key.startswith(_SETTINGS)]:
        del os.environ[key]
