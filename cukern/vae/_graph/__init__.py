"""Runs a network's steps as fused launches."""
