"""Carries the cycle's decisions out on the API server, and reports on them."""
