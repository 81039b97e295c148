"""A stand-in for a kubelet's PodResources API, for answers that no real kubelet can be made to give."""

import json
import queue
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc

from numafit_agent.kubelet import podresources_pb2 as pb
from tests.agent.sysfs_trees import GIB, Machine, Zone

TWO_ZONES = Machine({0: Zone("0-3"), 1: Zone("4-7")})
CONFIG = {"topologyManagerPolicy": "single-numa-node", "cpuManagerPolicy": "static", "memoryManagerPolicy": "Static"}


def memory(size, *zones, kind="memory"):
    return pb.ContainerMemory(memory_type=kind, size=size, topology={"nodes": [{"ID": zone} for zone in zones]})


def listed(name, **app):
    return pb.PodResources(name=name, namespace="default", containers=[{"name": "app", **app}])


class StandIn:
    """It has a testbed node's paths, so an agent can be started on it. It keeps no state files."""

    def __init__(self, name, folder, machine=TWO_ZONES, serves_watch=False):
        self.name, self.root_dir, self.config_path = name, folder, folder / "config.yaml"
        self.sysfs_root = machine.write(folder / "sys")
        self.podresources_socket = folder / "pod-resources/kubelet.sock"
        self.podresources_socket.parent.mkdir()
        self.config_path.write_text(json.dumps(CONFIG))
        self.pods = []
        self.pools = pb.AllocatableResourcesResponse(
            cpu_ids=range(1, 8), memory=[memory(8 * GIB, id_) for id_, zone in machine.zones.items() if zone.memory]
        )
        self.calls = Counter()
        self.refusals = 0  # how many more Lists are over the rate limit
        self.failures = 0  # and how many fail for no clear reason
        self.events = queue.SimpleQueue()  # for the Watch stream; None ends it
        self._serves_watch = serves_watch
        self.start()

    def start(self):
        methods = {
            "List": grpc.unary_unary_rpc_method_handler(self._list),
            "GetAllocatableResources": grpc.unary_unary_rpc_method_handler(self._allocatable),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }
        handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])
        self._server.add_insecure_port(f"unix:{self.podresources_socket}")
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _list(self, request, context):
        self.calls["List"] += 1
        if self.refusals:
            self.refusals -= 1
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        if self.failures:
            self.failures -= 1
            context.abort(grpc.StatusCode.UNKNOWN, "a passing fault")
        return pb.ListPodResourcesResponse(pod_resources=self.pods).SerializeToString()

    def _allocatable(self, request, context):
        self.calls["GetAllocatableResources"] += 1
        return self.pools.SerializeToString()

    def _watch(self, request, context):
        self.calls["Watch"] += 1
        if not self._serves_watch:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown method Watch for service v1.PodResourcesLister")
        while context.is_active():
            try:
                event = self.events.get(timeout=0.05)
            except queue.Empty:
                continue
            if event is None:
                return
            yield event
