"""Reads the machine's zones, CPUs and PCI devices from sysfs."""
