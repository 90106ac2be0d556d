from tests.backends.conftest import backend, connect  # noqa: F401
