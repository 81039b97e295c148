"""Follows this node's ResourceSlices, and offers the kubelet a token for each device of the chosen DRA drivers."""

import asyncio
import contextlib
import math
import time

from numafit.errors import SetupError
from numafit.kube.client import Api
from numafit.kube.dra import SLICES_PATH, ResourceSlice
from numafit.kube.watch import Watch
from numafit.service import run_together
from numafit_agent.kubelet.device_plugin import DevicePlugin
from numafit_agent.options import AgentOptions
from numafit_agent.report.tokens import RESOURCE_PREFIX, tokens_for
from numafit_agent.scan.dra_pools import DraPools


class TokenPlugins:
    def __init__(self, api: Api, options: AgentOptions) -> None:
        if not (folder := options.devices_dir):
            raise SetupError("--dra-token-driver needs the kubelet's device-plugins folder: pass --device-plugin-dir")
        # A socket's path is too short for a driver's name.
        self._plugins = {
            driver: DevicePlugin(RESOURCE_PREFIX + driver, folder / f"numafit-{index}.sock")
            for index, driver in enumerate(sorted(set(options.dra_token_driver)))
        }
        self._pools = DraPools(self._plugins, options.dra_zone_attribute)
        self._zone_ids: frozenset[int] = frozenset()
        self._pci_buses: dict[str, int] = {}
        self._changed = asyncio.Event()
        self._watch = Watch(
            api,
            SLICES_PATH,
            ResourceSlice,
            self._put,
            self._drop,
            on_status=self._changed.set,
            field_selector=f"spec.nodeName={options.node_name}",
            from_cache=True,
            optional=False,
        )

    @property
    def problem(self) -> str:
        return self._watch.problem or next((plugin.problem for plugin in self._plugins.values() if plugin.problem), "")

    def set_hardware(self, zone_ids: frozenset[int], pci_buses: dict[str, int]) -> None:
        if (zone_ids, pci_buses) != (self._zone_ids, self._pci_buses):
            self._zone_ids, self._pci_buses = zone_ids, pci_buses
            self._changed.set()

    async def run(self) -> None:
        await run_together(self._watch.run(), self._follow(), *(plugin.run() for plugin in self._plugins.values()))

    async def _follow(self) -> None:
        while True:
            self._changed.clear()
            deadline = math.inf
            if self._zone_ids and not self._watch.problem:  # otherwise the kubelet keeps the tokens that it has
                devices = self._pools.devices(time.monotonic())
                for driver, plugin in self._plugins.items():
                    plugin.offer(tokens_for(devices.get(driver, ()), self._zone_ids, self._pci_buses))
                deadline = self._pools.next_deadline
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic() if deadline < math.inf else None):
                    await self._changed.wait()

    def _put(self, slice_: ResourceSlice) -> None:
        self._changed.set()
        self._pools.put(slice_)

    def _drop(self, key: str) -> None:
        self._changed.set()
        self._pools.drop(key)
