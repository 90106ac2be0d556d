from tests.producer.in_process import root  # noqa: F401
