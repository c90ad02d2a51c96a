import pytest

from jobmill.store.connection import Store
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def _server():
    server = RedisServer()
    yield server
    server.close()


@pytest.fixture
def store(_server):
    _server.client.flushall()
    store = Store(_server.url)
    yield store
    store.close()
