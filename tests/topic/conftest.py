import pytest

from tests.topic.publishing import Topic


@pytest.fixture
def topic(mill):
    return Topic(mill)
