"""The configuration that a testbed kubelet starts from."""

from typing import Any

HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}

# What is under test. Override freely.
POLICY: dict[str, Any] = {
    "cpuManagerPolicy": "static",
    "memoryManagerPolicy": "Static",
    "topologyManagerPolicy": "single-numa-node",
    "topologyManagerScope": "container",
    "maxPods": 110,
    "reservedSystemCPUs": "0",
    # The sum of reservedMemory must equal systemReserved + kubeReserved + evictionHard memory.
    "systemReserved": {"memory": "1Gi"},
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
}

# What lets a kubelet live in the sandbox.
PLUMBING: dict[str, Any] = {
    "containerRuntimeEndpoint": "unix:///run/cri.sock",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": ["none"],  # an empty list is lost when drop-ins are merged
    # Without pod cgroups the resize code panics, and force-deleting a starting pod can reach it.
    "featureGates": {"InPlacePodVerticalScaling": False},
    "failCgroupV1": False,
    "failSwapOn": False,
    "protectKernelDefaults": True,  # only read the sysctls, which are overlaid with the wanted values
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "enableServer": False,
    "address": "127.0.0.1",
    "healthzPort": 0,
    "readOnlyPort": 0,
    "evictionHard": {"nodefs.available": "0%"},  # memory and disk use are the host's: never evict for them
    "imageGCHighThresholdPercent": 100,
    "containerLogMonitorInterval": "24h",  # there are no container logs to rotate
    "nodeStatusUpdateFrequency": "500ms",  # devices reach the Node object only on this tick
    "nodeStatusReportFrequency": "5m",  # the usual value; unset, it would follow the line above
    "resolvConf": "",
    "volumePluginDir": "/tmp/volume-plugins",
}

SERVER: dict[str, Any] = {
    "enableServer": True,
    "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": True}},
    "authorization": {"mode": "Webhook"},
}

# The values that protectKernelDefaults insists on.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
