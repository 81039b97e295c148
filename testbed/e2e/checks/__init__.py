"""The scenario, in order. Each check raises, or returns what it saw; each starts where the one before it ended."""

from collections.abc import Callable

from testbed.e2e.checks import changes, confinement, install, placement, uninstall
from testbed.e2e.rig import Rig

SCENARIO: tuple[Callable[[Rig], str], ...] = (
    install.both_programs_become_ready,
    install.the_nrt_appears,
    confinement.the_programs_hold_no_privileges,
    placement.a_pod_is_pinned_to_the_predicted_zone,
    confinement.the_agent_pins_no_pod_volume,
    placement.an_oversized_pod_stays_pending,
    placement.the_examples_run_or_wait,
    changes.a_kubelet_restart_rotates_the_tokens,
    changes.an_offline_cpu_leaves_the_nrt,
    confinement.the_programs_fit_their_requests,
    install.the_podresources_folder_is_enough,
    placement.a_gang_starts_whole,
    confinement.no_request_was_forbidden,
    uninstall.only_the_workloads_remain,
)
