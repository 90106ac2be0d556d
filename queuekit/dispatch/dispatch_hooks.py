"""Gives outgoing jobs their metadata, and calls the dispatch hooks that may add to it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from queuekit.contracts import Envelope
from queuekit.contracts.spec import read_headers
from queuekit.errors import InvalidJob
from queuekit.jobs import metadata
from queuekit.jobs.hooks import DispatchEvent, OutgoingJob, dispatch_hooks


def attach_metadata(
    jobs: Sequence[Envelope],
    given: Mapping[str, Any] = MappingProxyType({}),
    inherited: Mapping[str, Any] = MappingProxyType({}),
) -> None:
    """Merge each job's metadata into its headers.

    A job's own options win over its workflow's, which are `given`. Those win over the hooks, and
    the hooks over what is `inherited` from the job that dispatches. If a hook raises, the error
    reaches the caller and nothing is sent.
    """
    for job in jobs:
        headers = read_headers(job.headers)
        chosen = {**given, **headers.metadata}
        merged = {**inherited, **chosen}
        if dispatch_hooks:
            event = DispatchEvent(OutgoingJob(job, merged))
            for hook in dispatch_hooks:
                hook(event)
            merged = event.job.metadata
        try:
            merged = metadata.checked({**merged, **chosen}) if merged or chosen else {}
        except ValueError as rule:
            raise InvalidJob(f"The metadata of {job.name} {rule}.") from None
        if merged:
            job.headers = replace(headers, metadata=merged).encode()
