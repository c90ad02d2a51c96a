import uuid

import pytest

from tests.sessions.fakes import echoing_agent


@pytest.fixture
def agents(running):
    """The shared mill, with a provider that plays an agent."""
    running.provider.reply = echoing_agent
    return running


@pytest.fixture
def name():
    """A session id that no other test of the shared mill has."""
    return f"weekly-{uuid.uuid4().hex}"
