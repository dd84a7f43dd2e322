"""Finds a checkpoint's files, and the decoder among its tensors."""
