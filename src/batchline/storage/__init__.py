"""Paths, archives, URLs and the cache, seen as bytes."""
