"""Dynamic Resource Allocation: picks devices for a pod's ResourceClaims, in the zones that the pod will get."""
