import pytest

from tests.scheduler.operations.proxy import Proxy
from tests.scheduler.rig import Rig


@pytest.fixture(scope="module")
def proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def rig():
    return Rig()
