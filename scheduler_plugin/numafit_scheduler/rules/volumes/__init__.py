"""What the volume rules know of claims, volumes and drivers. Only `binding` does I/O."""
