"""Runs the plugin in this process, which spares each test a second of imports."""

import json
from typing import NamedTuple

import pytest

from numafit_kubectl.cli import main
from tests.kubectl.world import World


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def plugin(capsys):
    def run(*words):
        capsys.readouterr()
        return Done(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def world(tmp_path, plugin):
    return World(tmp_path, plugin)
