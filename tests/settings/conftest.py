from tests.dispatch.in_process import memory, root, sync  # noqa: F401
