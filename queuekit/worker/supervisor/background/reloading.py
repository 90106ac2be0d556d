"""`--reload`: new runners whenever the project's Python files change."""

import logging
from pathlib import Path

from queuekit.worker.supervisor.runners.pool import Pool

log = logging.getLogger("queuekit")


async def reload_on_change(root: Path, pool: Pool) -> None:
    from watchfiles import PythonFilter, awatch

    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    async for changes in awatch(root, watch_filter=PythonFilter(), ignore_permission_denied=True):
        log.info("Reloading, because %s has changed.", min(path for _, path in changes))
        pool.replace()
