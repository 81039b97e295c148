"""Settings for all tests, and the fixtures that start the testbed."""

import contextlib
import os

import pytest
from hypothesis import settings

from testbed import Cluster
from testbed.host.processes import log_tail
from testbed.host.unavailable import TestbedUnavailable

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")

# The tests start hundreds of programs. These spare them much garbage collection, and compiling the same source again.
os.environ.setdefault("GOGC", "400")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

running = []  # the clusters whose logs explain a failure


@contextlib.contextmanager
def started(*args, **kwargs):
    with Cluster(*args, **kwargs) as cluster:
        running.append(cluster)
        try:
            yield cluster
        finally:
            running.remove(cluster)


@pytest.fixture(scope="module")
def cluster():
    """A control plane with the CRDs and no nodes, shared by a module."""
    with started() as cluster:
        cluster.install_crds()
        yield cluster


@pytest.fixture
def new_cluster():
    """Takes Cluster's arguments and starts one, without the CRDs, for this test alone."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(started(*args, **kwargs))


def pytest_itemcollected(item):
    if {"cluster", "new_cluster"} & set(getattr(item, "fixturenames", ())):
        item.add_marker("testbed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(TestbedUnavailable) and not os.environ.get("CI"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, str(call.excinfo.value))
    elif report.failed:
        for cluster in running:
            for log in [*sorted(cluster.dir.glob("*.log")), *(node.log_path for node in cluster.nodes.values())]:
                report.sections.append((f"end of {log}", log_tail(log)))
    return report
