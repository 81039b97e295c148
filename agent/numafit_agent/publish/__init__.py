"""Writes the report to the cluster as an NRT, or prints it, and offers DRA tokens to the kubelet."""
