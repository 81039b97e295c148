"""Preemption on a full cluster: urgent pods beside kube-scheduler, and an urgent gang under numafit alone."""
