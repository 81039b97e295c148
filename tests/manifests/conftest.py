"""Renders the kustomizations."""

import functools
import subprocess
from pathlib import Path

import pytest
import yaml

from testbed.host import binaries

MANIFESTS = Path(__file__).parents[2] / "manifests"
INSTALLS = [MANIFESTS, *sorted((MANIFESTS / "overlays").iterdir())]


class Rendered:
    def __init__(self, folder):
        self.folder = folder
        text = subprocess.check_output([binaries.fetch() / "kubectl", "kustomize", folder], text=True)
        self.objects = list(yaml.safe_load_all(text))

    def all(self, *kinds):
        return [each for each in self.objects if each["kind"] in kinds]

    def pod(self, kind):
        (workload,) = self.all(kind)
        return workload["spec"]["template"]["spec"]


@pytest.fixture(scope="session")
def manifests():
    return MANIFESTS


@pytest.fixture(scope="session")
def render():
    return functools.cache(Rendered)


@pytest.fixture(params=INSTALLS, ids=lambda folder: folder.name)
def install(request, render):
    """The base and each overlay in turn."""
    return render(request.param)
