"""Migrating and diagnosing."""

from queuekit.contracts import COMMAND, Backend
from queuekit.errors import without_password
from queuekit.testing.conformance.steps import QUEUE, ids, job, one_of_each, settle, snapshot, take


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

    def test_the_migration_script_is_the_same_after_migrating(self, backend: Backend) -> None:
        script = backend.migration_script()
        assert isinstance(script, str)
        backend.migrate()
        assert backend.migration_script() == script

    def test_a_working_store_is_diagnosed_without_errors(self, backend: Backend) -> None:
        backend.migrate()
        for finding in backend.diagnose():
            assert finding.level in ("ok", "warning"), finding
            assert finding.topic and finding.text

    def test_a_store_that_is_up_to_date_is_only_converted(self, backend: Backend) -> None:
        class Converting:
            def check(self, store: object, format: int) -> None:
                raise AssertionError("Only a store in an older format is checked.")

            def convert(self, store: Backend) -> None:
                settle(store, removed=["old"], jobs=[job("new")])

        backend.migrate()
        backend.push([job("old")])
        backend.migrate(Converting())
        assert ids(take(backend)) == ["new"]
