"""A real producer and a real worker, kept busy while a test does something to their store."""

from collections.abc import Sequence

from tests.support import App, wait_until

_PRODUCER = """
    import itertools, time
    import jobs, ledger, queuekit

    for queue in itertools.cycle({queues}):
        if jobs.is_open("stop"):
            break
        send = jobs.quick.options(queue=queue).dispatch
        while send:
            try:
                ledger.record(event="accepted", queue=queue, id=send().id)
                send = None
            except (queuekit.ConnectionFailed, queuekit.OutcomeUnknown) as error:
                ledger.record(event="error", text=str(error))
                send = error.resend
            time.sleep(0.03)
"""


class Traffic:
    def __init__(self, app: App, queues: Sequence[str] = ("default",), lease: float = 5) -> None:
        self._app, self._queues = app, set(queues)
        self.worker = app.worker(lease=lease)
        self.producer = app.project.spawn(_PRODUCER.format(queues=list(queues)))
        self.wait_until_flowing()

    def wait_until_flowing(self) -> None:
        """Until each queue has accepted a new job, and that job has run."""
        before = len(self._app.records(event="accepted"))

        def served() -> set[str]:
            assert self.worker.running and self.producer.running
            ran, new = self._ran(), self._app.records(event="accepted")[before + 1 :]
            return {record["queue"] for record in new if record["id"] in ran}

        wait_until(lambda: served() == self._queues, 90, lambda: f"only {served()} are served")

    def finish(self) -> None:
        """Stops the producer, and checks that every job that it was promised has run."""
        self._app.open("stop")
        assert self.producer.wait() == 0
        self._app.wait_until_empty()
        assert self.worker.stop() == 0
        assert {record["id"] for record in self._app.records(event="accepted")} <= self._ran()
        assert "Traceback" not in self.worker.output
        assert "unexpectedly" not in self.worker.output

    def _ran(self) -> set[str]:
        return {record["id"] for record in self._app.records(event="end")}
