"""How much of a cluster each scoring strategy gets into use, and how long large pods wait under it."""
