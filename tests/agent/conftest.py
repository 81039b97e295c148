"""Nodes for one test, real or stood in for, each with a rig for its agent."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.agent.rig import SMALL, Rig, unique
from tests.agent.stand_in import StandIn


@pytest.fixture
def new_rig(cluster):
    """Takes the arguments of `add_node`. The agent is not started yet."""
    with contextlib.ExitStack() as stack:

        def add(shape=SMALL, **settings):
            rig = Rig(cluster, cluster.add_node(unique("node"), shape, **settings))
            stack.callback(cluster.remove_node, rig.node.name)
            stack.callback(rig.stop)
            return rig

        yield add


@pytest.fixture
def new_stand_in():
    with contextlib.ExitStack() as stack:

        def add(**settings):
            # Not tmp_path, which can be too long for a socket.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            kubelet = StandIn(unique("stand-in"), folder, **settings)
            stack.callback(kubelet.stop)
            return kubelet

        yield add


@pytest.fixture
def new_stand_in_rig(cluster, new_stand_in):
    with contextlib.ExitStack() as stack:

        def add(**settings):
            rig = Rig(cluster, new_stand_in(**settings))
            cluster.api.request("POST", "/api/v1/nodes", {"metadata": {"name": rig.node.name}})
            stack.callback(rig.delete_pods)
            stack.callback(rig.stop)
            return rig

        yield add
