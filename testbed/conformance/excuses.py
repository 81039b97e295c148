"""The cases in which numafit need not agree exactly with a kubelet, and how many of each a run may have.

Without a cap, a model that never committed itself would pass.
"""

from dataclasses import dataclass
from math import ceil

SPARE = 2  # cases beyond the share, so that chance does not fail a short run


@dataclass(frozen=True)
class Excuse:
    what: str
    per_thousand: int  # of the pods that were played

    def allowed(self, pods: int) -> int:
        return ceil(pods * self.per_thousand / 1000) + SPARE


UNDECIDED = Excuse("pods were held on an undecided verdict", 2)
WOULD_HANG = Excuse("pods were not put to a kubelet, as the model says that they would hang it", 1)
RANDOM_RELEASE = Excuse("releases of memory hung on the kubelet's choice", 1)
UNLISTED_SPLITS = Excuse("pods had their devices compared by number only, and not by zone", 2)
CROSSED_BIND = Excuse("pods were refused or misplaced as a deletion crossed their bind", 2)
