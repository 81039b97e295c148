"""Puts random pods on random clusters to the real kube-scheduler and to numafit's rules, and compares the answers."""
