"""Migrating and diagnosing."""

from queuekit.contracts import COMMAND, Backend
from queuekit.errors import without_password
from queuekit.testing.conformance.steps import QUEUE, one_of_each, settle, snapshot


class Migrating:
    def test_the_address_shows_no_password(self, backend: Backend) -> None:
        assert backend.address
        assert without_password(backend.address) == backend.address

    def test_migrating_again_keeps_everything(self, backend: Backend) -> None:
        backend.migrate()
        leases = one_of_each(backend)
        backend.pause(QUEUE, None)
        backend.write_record(COMMAND, "restart", b"1", None)
        before = snapshot(backend), backend.survey()
        backend.migrate()
        assert (snapshot(backend), backend.survey()) == before
        settle(backend, list(leases.values()))

    def test_the_migration_script_is_that_of_an_empty_store(self, backend: Backend) -> None:
        script = backend.migration_script()
        assert isinstance(script, str)
        backend.migrate()
        assert backend.migration_script() == script

    def test_a_working_store_is_diagnosed_without_errors(self, backend: Backend) -> None:
        backend.migrate()
        for finding in backend.diagnose():
            assert finding.level in ("ok", "warning"), finding
            assert finding.topic and finding.text
