"""The most that init containers can hide, judged by a pod's spec."""

from msgspec.structs import replace

from numafit.init_bound import bound_inits
from numafit.policy import Policy, TopologyPolicy
from numafit.zones import CpuLayout, DevicePool, Holding, Machine, MemoryPool, NodeState, Share
from testbed import container
from tests.agent.snapshots import GIB, demand

GPU = "example.com/gpu"
MACHINE = Machine(
    (0, 1),
    Policy(TopologyPolicy.SINGLE_NUMA_NODE, static_cpus=True, static_memory=True),
    CpuLayout((0x0F, 0xF0), 0xFF, tuple(1 << cpu for cpu in range(8)), (0xFF,)),
    (MemoryPool("memory", (8 * GIB,) * 2, (8 * GIB,) * 2),),
    (DevicePool(GPU, (0b01, 0b10), (4, 4), (4, 4)),),
)
APP = container(cpu=1, memory="1Gi", extra={GPU: 1})
SETUP = container("setup", cpu=2, memory="3Gi", extra={GPU: 3})
SHOWN = Holding(0x10, (Share("memory", 0b10, GIB),), (Share(GPU, 0b10, 1),))


def bound(asked, shown=SHOWN, machine=MACHINE, running=True):
    return bound_inits(NodeState.idle(machine).charge(shown), asked, shown, running)


def test_apps_and_sidecars_hide_nothing():
    assert not bound(demand(APP, init=[SETUP | {"restartPolicy": "Always"}]), running=False)


def test_under_single_numa_node_it_is_in_the_apps_zone():
    """The app surely reused a device. It may have reused no CPU."""
    assert bound(demand(APP, init=[SETUP])) == Holding(0x60, (), (Share(GPU, 0b10, 2),))


def test_under_another_policy_it_may_be_in_any_zone():
    loose = replace(MACHINE, policy=replace(MACHINE.policy, topology=TopologyPolicy.BEST_EFFORT))
    assert bound(demand(APP, init=[SETUP]), machine=loose) == Holding(0x63, (), (Share(GPU, 1, 2), Share(GPU, 2, 2)))


def test_an_app_that_takes_none_of_a_resource_does_not_tell_its_zone():
    held = bound(demand(container(cpu="500m", memory="1Gi"), init=[SETUP]), Holding(memory=SHOWN.memory))
    assert held == Holding(0x33, (), (Share(GPU, 0b01, 3), Share(GPU, 0b10, 3)))


def test_memory_is_hidden_only_until_the_pod_runs_and_never_beyond_what_is_free():
    held = bound(demand(APP, init=[container("setup", cpu=1, memory="8Gi")]), running=False)
    assert held.memory == (Share("memory", 0b01, 8 * GIB), Share("memory", 0b10, 7 * GIB))
