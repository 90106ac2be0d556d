"""`queuekit work`."""

from queuekit import application


def work() -> None:
    """Run jobs."""
    print(*application.load(), sep="\n")
