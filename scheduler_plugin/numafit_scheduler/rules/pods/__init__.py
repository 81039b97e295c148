"""The rules that place a pod relative to other pods."""
