"""The algorithms of k-means, in plain Python with no grid or dtype in sight."""
