"""`explain`: why a pod or a gang waits, and what would let it run."""
