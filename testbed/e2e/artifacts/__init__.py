"""Builds and caches the guest's disk and the container images."""
