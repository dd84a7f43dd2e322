"""GroupNorm and RMSNorm."""
