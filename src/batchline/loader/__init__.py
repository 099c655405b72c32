"""Runs planned batches on threads."""
