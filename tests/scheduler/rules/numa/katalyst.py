"""Pods with Katalyst's annotations."""

import json

from numafit_scheduler.rules.numa.policy import ENHANCEMENT, QOS_LEVEL
from tests.scheduler.rig import guaranteed


def dedicated(name, cpu, exclusive=False, annotations=None, **spec):
    enhancement = json.dumps({"numa_binding": "true", "numa_exclusive": str(exclusive).lower()})
    annotations = {QOS_LEVEL: "dedicated_cores", ENHANCEMENT: enhancement} | (annotations or {})
    return guaranteed(name, cpu, annotations=annotations, **spec)
