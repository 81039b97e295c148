"""The programs follow changes under them without a restart."""

import time

from testbed.e2e import kubelet
from testbed.e2e.guest import NAME
from testbed.e2e.host import PATIENCE
from testbed.e2e.rig import WORKLOAD_OF, Rig, eventually
from testbed.waiting import wait_for

_CPU_7 = "/sys/devices/system/cpu/cpu7/online"
_EXTRA = "authentication.kubernetes.io"


def a_kubelet_restart_rotates_the_tokens(rig: Rig) -> str:
    before = _last_tokens(rig)
    # A new kubelet remembers no tokens, so it fetches new ones and swaps them in as it does when they age.
    kubelet.restart_with_signed_certificate(rig.guest)

    def rotated() -> bool:
        # The scheduler asks for its lease anyway, but the agent makes a request only when it has to.
        rig.cluster.kubectl("delete", "noderesourcetopologies", NAME)
        eventually(rig.nrt, "the agent to restore the NRT")
        return not before.items() & _last_tokens(rig).items()

    wait_for(rotated, "both programs to use their new tokens", PATIENCE, interval=15)
    rig.wait_free_cpus(3, 4)
    rig.submit("after-restart", cpus=2)
    rig.wait_running("after-restart")
    rig.wait_free_cpus(1, 4)
    rig.delete("after-restart")
    rig.wait_free_cpus(3, 4)
    return "after a kubelet restart both programs use their new tokens, and the NRT follows a new pod"


def an_offline_cpu_leaves_the_nrt(rig: Rig) -> str:
    start = time.monotonic()
    rig.guest.run(f"echo 0 > {_CPU_7}")
    # The kubelet goes on listing the CPU, so only the agent's own scan can drop it.
    eventually(lambda: rig.cpus("capacity") == {"node-0": 4, "node-1": 3}, "CPU 7 to leave the NRT")
    delay = time.monotonic() - start
    rig.wait_free_cpus(3, 3)
    rig.guest.run(f"echo 1 > {_CPU_7}")
    rig.wait_free_cpus(3, 4)
    return f"a CPU taken offline leaves the NRT within {delay:.1f} s, and returns to it"


def _last_tokens(rig: Rig) -> dict[str, str]:
    """The id of the token that each pod used last."""
    users = [each["user"]["extra"] for program in WORKLOAD_OF for each in rig.cluster.requests_by(f"numafit-{program}")]
    return {user[f"{_EXTRA}/pod-name"][0]: user[f"{_EXTRA}/credential-id"][0] for user in users}
