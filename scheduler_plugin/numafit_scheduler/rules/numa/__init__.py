"""The kubelet's admission by NUMA zone, and the pods' own NUMA policies."""
