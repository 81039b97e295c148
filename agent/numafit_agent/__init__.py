"""numafit-agent: publishes what the kubelet holds in each zone as a NodeResourceTopology."""
