"""Installs numafit as a user would, on a two-zone QEMU guest with a real containerd and kubelet, and checks it."""
