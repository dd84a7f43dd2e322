"""Times cukern and its peers in the same run: ``python -m bench FAMILY``."""
