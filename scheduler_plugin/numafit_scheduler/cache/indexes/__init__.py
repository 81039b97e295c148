"""The views of the cluster that several rules share."""
