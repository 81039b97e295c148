"""Joins what the kubelet, the hardware and the API server say into one snapshot of the node."""
