"""Objects that the API server stores, and that Python's JSON libraries can neither read nor write."""

import json

DEPTH = 9990  # Go's decoder refuses more than 10,000 levels in all


def with_deep_fields(manifest):
    entry = {"manager": "m", "operation": "Update", "fieldsType": "FieldsV1", "fieldsV1": "DEEP"}
    entry["apiVersion"] = manifest["apiVersion"]
    text = json.dumps(manifest | {"metadata": manifest["metadata"] | {"managedFields": [entry]}})
    return text.replace('"DEEP"', '{"f:a":' * DEPTH + "{}" + "}" * DEPTH)


def create_deep_pod(cluster, manifest):
    text = with_deep_fields(manifest)
    stored = cluster.kubectl("create", "--raw", "/api/v1/namespaces/default/pods", "-f", "-", input=text)
    assert stored.count('"f:a"') == DEPTH
