"""Flags, wiring, watches, leader election and the asyncio loop that drives the cycle."""
