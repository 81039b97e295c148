"""A real kubelet in a sandbox, with the hardware, container runtime and device plugins that it sees."""
