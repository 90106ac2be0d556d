"""The fallback for a machine that has Docker and not the server."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .ports import HOST


@dataclass(frozen=True)
class Image:
    name: str
    port: int
    arguments: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)


def docker_runs() -> bool:
    docker = shutil.which("docker")
    return bool(docker) and subprocess.run([docker, "info"], capture_output=True).returncode == 0


class Container:
    """Keeps its port and data across stops. testcontainers removes it if this process dies."""

    def __init__(self, image: Image, port: int) -> None:
        from testcontainers.core.container import DockerContainer

        self._container = DockerContainer(
            image.name, command=list(image.arguments), env=dict(image.env)
        )
        self._container.with_bind_ports(image.port, (HOST, port)).start()

    def start(self) -> None:
        self._container.get_wrapped_container().start()

    def stop(self, *, gracefully: bool) -> None:
        self._container.get_wrapped_container().stop(timeout=60 if gracefully else 0)

    def remove(self) -> None:
        self._container.stop()
