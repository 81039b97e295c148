"""The demo: its cluster, its pods and the comparison that it prints."""
