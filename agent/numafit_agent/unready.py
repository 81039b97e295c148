"""The error that stops one look at the kubelet without stopping the agent."""


class Unready(Exception):
    """No true report can be made or written for now. `stage` labels the error metric."""

    def __init__(self, stage: str, cause: str) -> None:
        super().__init__(cause)
        self.stage = stage


class NoKubelet(Unready):
    """Nothing listens on the PodResources socket, or we may not reach it."""

    def __init__(self, cause: str) -> None:
        super().__init__("kubelet", cause)
