"""`zones`: what each zone has free, who holds the rest, and the largest pod that still fits."""
