"""The error that blames the machine rather than the code under test."""


class TestbedUnavailable(RuntimeError):
    """The testbed cannot run here. The message says why, and what to do."""

    __test__ = False  # pytest collects classes by their name
