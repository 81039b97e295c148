import pytest

from tests.scheduler.rules.claims.site import Site


@pytest.fixture
def site():
    return Site()
