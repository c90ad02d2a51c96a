import pytest

from tests.support.mill import Mill


@pytest.fixture
def mill(tmp_path):
    """With short leases, so that recovery is quick."""
    with Mill(tmp_path, JOBMILL_LEASE_SECONDS=2, JOBMILL_CONCURRENCY=4) as mill:
        yield mill
