"""What a node's zones hold: its last report, plus the pods bound since. docs/scheduler.md gives the reasoning."""

from numafit_scheduler.ledger.distrust import Distrust, Untrusted
from numafit_scheduler.ledger.ledger import Ledger
from numafit_scheduler.ledger.possible_states import Fit, Flight, PossibleStates, Prediction, Wait, predict

__all__ = ["Distrust", "Fit", "Flight", "Ledger", "PossibleStates", "Prediction", "Untrusted", "Wait", "predict"]
