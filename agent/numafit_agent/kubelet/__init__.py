"""Reads the kubelet: its PodResources API, its state files and its configuration."""
