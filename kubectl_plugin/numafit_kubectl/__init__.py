"""kubectl numafit: shows the zones of a cluster."""
