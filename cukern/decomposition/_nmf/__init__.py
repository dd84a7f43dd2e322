"""The algorithms of NMF, for one fit or a batch of restarts, and their launchers."""
