"""A pod that any tenant can create, and that Python's JSON libraries can neither read nor write."""

import json

DEPTH = 9990  # Go's decoder refuses more than 10,000 levels in all


def create_deep_pod(cluster, manifest):
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "DEEP"}
    text = json.dumps(manifest | {"metadata": manifest["metadata"] | {"managedFields": [entry]}})
    text = text.replace('"DEEP"', '{"f:a":' * DEPTH + "{}" + "}" * DEPTH)
    stored = cluster.kubectl("create", "--raw", "/api/v1/namespaces/default/pods", "-f", "-", input=text)
    assert stored.count('"f:a"') == DEPTH
