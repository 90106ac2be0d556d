from tests.producer.in_process import memory, root, sync  # noqa: F401
