import pytest

from queuekit.dispatch import sender
from tests.dispatch.in_process import memory, root  # noqa: F401
from tests.transactions.shop import Shop


@pytest.fixture
def open_shop(root, shared_server):  # noqa: F811
    shops = []

    def open_shop(database, queue="same", **settings):
        shops.append(Shop(database, queue, shared_server, root, settings))
        return shops[-1]

    yield open_shop
    sender.flush()
    for shop in shops:
        shop.close()


@pytest.fixture
def shop(request, open_shop):
    return open_shop(*request.param.split("-"))
