"""The events that make the agent scan the node again, and the queue that merges them."""
