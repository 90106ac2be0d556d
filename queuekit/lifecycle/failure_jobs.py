"""Builds the `on_failure` job of a job that has failed for good."""

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Envelope, Reserved
from queuekit.contracts.spec import FailureJob, read_headers
from queuekit.ids import new_id
from queuekit.jobs import payloads


def failure_job(declared: FailureJob, failed: Reserved, error: str) -> Envelope:
    details = msgspec.json.encode({"job_id": failed.id, "job_name": failed.name, "error": error})
    payload = declared.payload or payloads.select(
        declared.parameters, (details, declared.defaults, failed.payload)
    )
    job = declared.target.envelope(new_id(), payload)
    inherited, own = read_headers(failed.headers), read_headers(job.headers)
    metadata = inherited.metadata | own.metadata
    job.headers = replace(own, trace=inherited.trace, metadata=metadata).encode()
    return job
