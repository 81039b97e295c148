"""numafit-scheduler: binds pods and gangs only where the kubelet will admit them."""
