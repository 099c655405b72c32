"""Writes a Dataset out as files."""
