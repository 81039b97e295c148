"""What the programs share: pod demands, zones, the NRT codec, the admission model and API access."""
