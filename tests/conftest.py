import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from jobmill.settings import Settings
from tests.support.mill import SETTING_PREFIXES, Mill
from tests.support.quick import is_quick

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
Mill.forks = sys.platform == "linux"
# The tests share their cores, and numpy's idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="See tests/support/quick.py.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[test for test in items if not is_quick(test)])
        items[:] = filter(is_quick, items)


@pytest.fixture(autouse=True, scope="session")
def no_developer_settings():
    """No test may reach the developer's own Redis or provider."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(SETTING_PREFIXES)]:
            patch.delenv(name)
        patch.setenv("PYTHON_DOTENV_DISABLED", "1")  # Importing smolagents would load .env.
        patch.setitem(Settings.model_config, "env_file", None)
        yield


@pytest.fixture
def mill(tmp_path):
    """A private Redis and provider, with no worker yet."""
    with Mill(tmp_path) as mill:
        yield mill


@pytest.fixture
def embedded(tmp_path):
    """A provider, and commands that start their own Redis and worker."""
    with Mill(tmp_path, embedded=True) as mill:
        yield mill


@pytest.fixture(scope="module")
def _long_running_mill(tmp_path_factory):
    with Mill(tmp_path_factory.mktemp("running")) as mill:
        mill.start_worker()
        yield mill


@pytest.fixture
def running(_long_running_mill):
    """A mill with one worker, shared by a file's tests, so it holds their batches too."""
    _long_running_mill.forget_replies()
    return _long_running_mill
