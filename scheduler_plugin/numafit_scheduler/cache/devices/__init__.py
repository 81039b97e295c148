"""The devices of Dynamic Resource Allocation: which there are, who has them, and which of them a request selects."""
