import pytest

from tests.scheduler.app.proxy import Proxy
from tests.scheduler.kubelets import Pods
from tests.scheduler.rig import Rig


@pytest.fixture(scope="module")
def proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def pods(cluster):
    pods = Pods(cluster)
    yield pods
    pods.clear()
