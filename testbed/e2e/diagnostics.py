"""Saves what explains a failed check, while the cluster and the guest are still there."""

from collections.abc import Callable

from testbed.e2e.host import StepFailed
from testbed.e2e.rig import Rig


def save_diagnostics(rig: Rig) -> None:
    sources: dict[str, Callable[[], str]] = {
        "objects.yaml": lambda: rig.cluster.kubectl("get", "nodes,pods,noderesourcetopologies", "-A", "-o", "yaml"),
        "events.txt": lambda: rig.cluster.kubectl("get", "events", "-A"),
        "numafit.log": lambda: rig.guest.run("tail -v -n 500 /var/log/pods/numafit_*/*/*.log"),
        "guest.log": lambda: rig.guest.run("journalctl --no-pager -n 3000"),
    }
    for name, read in sources.items():
        try:
            text = read()
        except (StepFailed, RuntimeError) as error:
            text = f"not available: {error}\n"
        (rig.cluster.dir / name).write_text(text)
