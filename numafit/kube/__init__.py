"""Access to the Kubernetes API: credentials, requests, watches and the few fields that numafit reads."""
