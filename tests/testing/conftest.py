from tests.dispatch.in_process import root  # noqa: F401
