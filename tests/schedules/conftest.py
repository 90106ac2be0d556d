from tests.flow.conftest import (  # noqa: F401
    beside_redis,
    install,
    jobs,
    memory,
    open_shop,
    root,
    shop,
)
