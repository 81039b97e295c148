"""The kubelet's admission of a pod, as one pure function: `admit(state, demand)`."""

from numafit.admission.ample import has_ample_room
from numafit.admission.pod import admit
from numafit.admission.verdict import Admitted, Outcome, Reason, Refused, Undecided, Verdict

__all__ = ["Admitted", "Outcome", "Reason", "Refused", "Undecided", "Verdict", "admit", "has_ample_room"]
