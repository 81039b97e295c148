"""Which unit is planned next, and which events bring back one that found no place."""
