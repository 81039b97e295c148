"""Finds victims for a unit that lacks room, and reserves their room for it."""
