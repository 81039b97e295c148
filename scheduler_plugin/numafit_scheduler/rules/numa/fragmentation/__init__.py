"""Fragmentation: room that is free, and that later pods cannot use. It is measured, avoided and reported."""
