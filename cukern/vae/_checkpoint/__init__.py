"""Finds a checkpoint's files, and an encoder or a decoder among its tensors."""
