"""kubectl numafit: shows the zones of a cluster, and asks the scheduler's own code what it would do."""
