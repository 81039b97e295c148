"""Decides where a pod or a whole gang goes, or why it waits. Nothing here does I/O."""
