"""Runs a decoder's steps as fused launches."""
