"""What a gang is, and how each way of declaring one is read."""
