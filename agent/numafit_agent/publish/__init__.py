"""Writes the report to the cluster as an NRT, or prints it."""
