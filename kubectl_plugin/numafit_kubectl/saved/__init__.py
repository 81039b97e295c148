"""Kubernetes objects in files: manifests to simulate, and dumps of a cluster."""
