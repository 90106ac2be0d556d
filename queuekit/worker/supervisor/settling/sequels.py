"""Dispatches the `on_failure` jobs of jobs that are about to be failed."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Envelope, Outcome
from queuekit.contracts.spec import FailureJob, JobSpec, derived_id, read_headers
from queuekit.dispatch.call import envelope
from queuekit.jobs import payloads
from queuekit.lifecycle import refusals
from queuekit.settings.connections import Connection, configuration
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.threads import Threads


class Sequels:
    def __init__(self, threads: Threads, specs: Mapping[str, JobSpec]) -> None:
        self._threads = threads
        self._specs = specs
        self._links: dict[Connection, Link] = {}

    def follow(self, outcome: Outcome) -> FailureJob | None:
        spec = self._specs.get(outcome.job.name)
        return spec.on_failure if spec and outcome.action == "fail" else None

    async def dispatch(self, outcomes: list[Outcome]) -> None:
        jobs: dict[Connection, list[Envelope]] = defaultdict(list)
        for outcome in outcomes:
            if sequel := self.follow(outcome):
                id = derived_id("on_failure", outcome.job.id, outcome.job.token)
                job = envelope(id, sequel.target, sequel.payload or _arguments(sequel, outcome))
                failed, given = read_headers(outcome.job.headers), read_headers(job.headers)
                metadata = failed.metadata | given.metadata
                job.headers = replace(given, trace=failed.trace, metadata=metadata).encode()
                jobs[configuration().connection(sequel.target.connection)].append(job)
        for connection, own in jobs.items():
            if connection not in self._links:
                self._links[connection] = await self._threads.run(Link, connection, self._threads)
            link = self._links[connection]
            await link.persist(refusals.push_next, link.backend, own, urgent=True, picky=True)


def _arguments(sequel: FailureJob, outcome: Outcome) -> bytes:
    job, error = outcome.job, outcome.attempts.error if outcome.attempts else ""
    details = msgspec.json.encode({"job_id": job.id, "job_name": job.name, "error": error})
    return payloads.select(sequel.parameters, (details, sequel.defaults, job.payload))
