"""Why a node takes no zoned pods."""

from enum import Enum

from msgspec import Struct


class Untrusted(Enum):
    """The name is the node's state in the metrics, and the value is how a message says it."""

    MISSING = "there is no NRT"
    MALFORMED = "the NRT is malformed"
    STALE = "the NRT is stale"
    OVERDUE = "the NRT is overdue"
    NOT_READY = "the node is not Ready"
    STALLED = "the kubelet admits no pods"


class Distrust(Struct, frozen=True, gc=False):
    state: Untrusted
    detail: str = ""
    is_koordinators: bool = False  # its agent writes the NRT, which has a remedy of its own

    def __str__(self) -> str:
        return f"{self.state.value}: {self.detail}" if self.detail else self.state.value
