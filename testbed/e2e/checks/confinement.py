"""The running programs have no more than the manifests give them, and need no more."""

import re

from testbed.api import Object
from testbed.e2e.host import StepFailed
from testbed.e2e.rig import WORKLOAD_OF, Rig, eventually, expect


def the_programs_hold_no_privileges(rig: Rig) -> str:
    for program, running in _pods(rig):
        status, uid = _status(rig, running), {"agent": "0", "scheduler": "65532"}[program]
        wanted = {"Uid": uid, "CapEff": "0" * 16, "CapBnd": "0" * 16, "NoNewPrivs": "1", "Seccomp": "2"}
        expect(f"the {program}'s process", {key: status[key] for key in wanted}, wanted)
        mounts = [line.split()[4:6] for line in rig.read_proc(running, "mountinfo").splitlines()]
        writable = [path for path, options in mounts if options.startswith("rw")]
        # readOnly does not reach the pods' volumes below the kubelet's folder; docs/security.md says so.
        unexpected = [path for path in writable if re.match(r"/$|/host/(?!kubelet/pods/)", path)]
        expect(f"the {program}'s writable mounts", unexpected, [])
    return "the agent is uid 0 and the scheduler 65532, with no capabilities, seccomp and read-only mounts"


def the_agent_pins_no_pod_volume(rig: Rig) -> str:
    agent = rig.agent()
    rig.submit("with-a-volume", cpus=1)
    uid = rig.wait_running("with-a-volume")["metadata"]["uid"]
    expect("the pod's token volume among the agent's mounts", uid in rig.read_proc(agent, "mountinfo"), True)
    rig.delete("with-a-volume")
    eventually(lambda: uid not in rig.read_proc(agent, "mountinfo"), "the volume to leave the agent's mounts")
    return "a deleted pod's volume is unmounted in the agent too"


def the_programs_fit_their_requests(rig: Rig) -> str:
    sizes = []
    for program, running in _pods(rig):
        expect(f"the {program}'s restarts", running["status"]["containerStatuses"][0]["restartCount"], 0)
        peak = int(_status(rig, running)["VmHWM"]) // 1024
        request = int(running["spec"]["containers"][0]["resources"]["requests"]["memory"].removesuffix("Mi"))
        if peak > request:
            raise StepFailed(f"the {program} has used {peak} MiB, but requests {request} MiB")
        sizes.append(f"{program} {peak} of {request} MiB")
    return f"neither program has restarted; peak resident memory: {', '.join(sizes)} requested"


def no_request_was_forbidden(rig: Rig) -> str:
    requests = [request for program in WORKLOAD_OF for request in rig.cluster.requests_by(f"numafit-{program}")]
    forbidden = {f"{each['verb']} {each['requestURI']}" for each in requests if each["responseStatus"]["code"] == 403}
    expect("forbidden requests", forbidden, set())
    return f"the API server forbade none of the programs' {len(requests)} requests"


def _pods(rig: Rig) -> list[tuple[str, Object]]:
    return [(program, running) for program in WORKLOAD_OF for running in rig.pods_of(program)]


def _status(rig: Rig, running: Object) -> dict[str, str]:
    return dict(re.findall(r"(\w+):[ \t]+(\S+)", rig.read_proc(running, "status")))
