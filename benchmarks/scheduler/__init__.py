"""numafit, kube-scheduler and the ceiling in turn, against one real API server with nodes on paper."""
