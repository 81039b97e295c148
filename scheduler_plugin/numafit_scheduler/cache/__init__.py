"""The cluster as the scheduler knows it. Nothing here does I/O, so the kubectl plugin can fill it from a file."""
