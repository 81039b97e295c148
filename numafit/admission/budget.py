"""The bound on the work of one verdict. It counts steps, so that the same pod and node always get the same verdict."""

from msgspec import Struct

MAX_STEPS = 15_000  # a step is about a microsecond's work


class OutOfSteps(Exception):
    """Ends the whole admission early. It never leaves this package."""


class Budget(Struct, gc=False):
    """Work is paid for before it is done, wherever its amount depends on the size of the pod or of the machine.

    A function that is cached takes a budget of its own and returns what it spent, which its caller then pays. So the
    verdict does not depend on what happens to be cached.
    """

    spent: int = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > MAX_STEPS:
            raise OutOfSteps
