"""`simulate`: where the pods of some manifests would land, and how many would fit."""
