"""What a cluster needs from this machine: Kubernetes' binaries, ports and supervised processes."""
