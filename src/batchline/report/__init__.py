"""Describes a Dataset: summaries, pictures, checks and statistics."""
