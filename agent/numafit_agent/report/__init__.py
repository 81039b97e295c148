"""Turns a snapshot into a report, and decides whether to wait for a better one. It does no I/O."""
