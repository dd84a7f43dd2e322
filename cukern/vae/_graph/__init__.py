"""A decoder as a list of fused operations, and the launches that run it."""
