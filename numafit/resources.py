"""Resource names, and what kind of thing each one counts."""

from numafit.quantity import format_binary, format_rounded

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"


def hugepages(page_size: int) -> str:
    return f"hugepages-{format_binary(page_size)}"


def is_memory(resource: str) -> bool:
    """Whether the kubelet's memory manager hands it out."""
    return resource == MEMORY or resource.startswith("hugepages-")


def is_extended(resource: str) -> bool:
    """Whether a device plugin could serve it."""
    return "/" in resource and "kubernetes.io/" not in resource


def format_amount(resource: str, amount: int) -> str:
    return format_rounded(amount) if is_memory(resource) else str(amount)
