"""The programs follow changes under them without a restart."""

import time

from testbed.e2e import kubelet
from testbed.e2e.guest import NAME
from testbed.e2e.rig import PATIENCE, WORKLOAD_OF, Rig, eventually
from testbed.waiting import wait_for

_CPU_7 = "/sys/devices/system/cpu/cpu7/online"


def a_kubelet_restart_rotates_the_tokens(rig: Rig) -> str:
    before = {program: _last_token(rig, program) for program in WORKLOAD_OF}
    # A new kubelet remembers no tokens, so it fetches new ones and swaps them in as it does when they age.
    kubelet.restart_with_signed_certificate(rig.guest)

    def rotated() -> bool:
        # The scheduler renews its lease anyway, but the agent makes a request only when it has to.
        rig.cluster.kubectl("delete", "noderesourcetopologies", NAME)
        eventually(rig.nrt, "the agent to restore the NRT")
        return all(_last_token(rig, program) != token for program, token in before.items())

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


def _last_token(rig: Rig, program: str) -> str:
    user = rig.cluster.requests_by(f"numafit-{program}")[-1]["user"]
    return str(user["extra"]["authentication.kubernetes.io/credential-id"])
