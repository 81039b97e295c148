"""Builds the image, boots the guest and runs the scenario: `python -m testbed.e2e`."""

import argparse
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from testbed.e2e import kubelet
from testbed.e2e.artifacts import cache, disk, images
from testbed.e2e.checks import SCENARIO
from testbed.e2e.control_plane import GuestCluster
from testbed.e2e.diagnostics import save_diagnostics
from testbed.e2e.guest import Guest
from testbed.e2e.host import StepFailed, check_host, run
from testbed.e2e.rig import MANIFESTS, Rig
from testbed.host import binaries

_START = time.monotonic()
# RuntimeError is how the testbed reports kubectl's failures and its own.
_FAILURES = (StepFailed, RuntimeError, TimeoutError, subprocess.TimeoutExpired)


def main() -> int:
    argparse.ArgumentParser(prog="python -m testbed.e2e", description=__doc__).parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        check_host()
        with cache.workspace() as work:
            _run(work)
    except _FAILURES as error:
        print(f"FAILED: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"e2e: {len(SCENARIO)} passed, 0 failed")
    return 0


def _run(work: Path) -> None:
    share = work / "share"
    share.mkdir()
    _say(f"building the guest's disk (kept in {cache.folder()})")
    system = disk.system()
    image = _image_in_manifests()
    _say(f"building {image} from the working tree")
    images.export_numafit(image, share / "numafit.tar", work)
    images.export_pause(system.catatonit, share / "pause.tar", work)
    size = (share / "numafit.tar").stat().st_size >> 20

    _say("starting the control plane and the guest")
    with GuestCluster(work / "cluster") as cluster:
        kubelet.share_kubelet(cluster, share)
        rig = Rig(cluster, Guest(cluster, system, share))
        try:
            _say(f"importing the image ({size} MiB)")
            rig.guest.run("for archive in /share/*.tar; do ctr --namespace k8s.io images import $archive; done")
            _say("joining the node")
            kubelet.join(cluster, rig.guest)
            for check in SCENARIO:
                _say(f"ok: {check(rig)}")
        except Exception as error:
            save_diagnostics(rig)
            error.add_note(f"Logs and objects are in {cluster.dir} until the next run.")
            raise


def _image_in_manifests() -> str:
    (image,) = set(re.findall(r"image: (\S+)", run(binaries.fetch() / "kubectl", "kustomize", MANIFESTS)))
    return str(image)


def _say(message: str) -> None:
    print(f"{time.monotonic() - _START:4.0f} s  {message}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
