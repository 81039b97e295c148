"""Compares numafit's verdicts with those of real kubelets, pod for pod and in bursts. See docs/admission.md."""
